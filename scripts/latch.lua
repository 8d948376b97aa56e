-- One of the hosts that run this script leads, until it stops or loses its lease.
--
--   tenure run --dev scripts/latch.lua
--   tenure run --zookeeper a:2181,b:2181,c:2181 scripts/latch.lua
local tenure = require "tenure"

return {
  election = "/examples/latch",

  is_leader = function(term, app)
    print(("%s leads, with token %d"):format(app.id, term.token))
    -- Whatever starts here stops when the term ends.
    tenure.every(1, function()
      print(app.id .. " is at work")
    end)
  end,

  not_leader = function(reason, app)
    print(("%s no longer leads: %s"):format(app.id, reason))
  end,
}
