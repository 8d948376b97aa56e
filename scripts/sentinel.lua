-- Counts in Redis, through whatever failovers its sentinels make.
--
--   tenure run --redis redis+sentinel://s1:26379,s2:26379/mymaster scripts/sentinel.lua
--
-- Then try: redis-cli -h s1 -p 26379 SENTINEL FAILOVER mymaster
local tenure = require "tenure"

return {
  start = function(app)
    local db = assert(app.redis, "give the sentinels with --redis")
    print("the master is " .. assert(db:master()))
    tenure.every(1, function()
      -- During a failover this waits, and then goes to the new master.
      local count, message, code = db:incr("examples:sentinel")
      if count then
        print("counted " .. count)
      elseif code == "unknown_outcome" then
        print("may or may not have counted: " .. message)
      else
        print("did not count: " .. message)
      end
    end)
  end,

  master_changed = function(new, old)
    print(("%s has replaced %s"):format(new, old))
  end,
}
