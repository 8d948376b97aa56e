-- Keeps counters all over a Redis Cluster, while its slots move and its masters fail.
--
--   tenure run --redis redis+cluster://n1:7000,n2:7000 scripts/cluster.lua
local tenure = require "tenure"

local KEYS = {}
for index, name in ipairs { "ant", "bee", "cat", "dog" } do
  KEYS[index] = "examples:cluster:" .. name
end

---@param db tenure.redis
local function count(db)
  -- One pipeline, and one MGET, for keys in any slots.
  local replies, message = db:pipeline(function(p)
    for _, key in ipairs(KEYS) do
      p:incr(key)
    end
    p:mget(KEYS)
  end)
  print(replies and "counted " .. table.concat(replies[#replies], " ") or message)
end

return {
  start = function(app)
    local db = assert(app.redis, "give a node of the cluster with --redis")
    for _, key in ipairs(KEYS) do
      print(("%s is on %s"):format(key, assert(db:master(key))))
    end
    tenure.every(1, function() count(db) end)
  end,

  master_changed = function(new, old)
    print(("%s has replaced %s"):format(new, old))
  end,
}
