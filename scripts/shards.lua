-- Every host that runs this script is a worker, and the one that leads shares out the shards among
-- those that are alive, moving as few as it can.
--
--   tenure run --zookeeper a:2181,b:2181,c:2181 scripts/shards.lua [SHARDS]
--
-- A worker that is cut off learns late that its shards have moved. If two must never have the same
-- one, have each take zk:lock on a shard before it starts on it.
local tenure = require "tenure"

local SHARDS = math.tointeger(tonumber(arg[1] or 12))
assert(SHARDS and SHARDS >= 1 and SHARDS <= 10000, "the number of shards must be from 1 to 10000")

local PLAN = "/examples/shards/plan" -- a JSON list: the worker of each shard

local function owners_in(text)
  local owners = text and tenure.json.decode(text)
  return type(owners) == "table" and owners or {}
end

local function share_out(owners, workers)
  local least, spare = SHARDS // #workers, SHARDS % #workers
  local plan, held = {}, {}
  for _, worker in ipairs(workers) do
    held[worker.id] = 0
  end
  -- Each worker has room for `least` shards, and `spare` of them for one more.
  local function give(shard, id)
    if held[id] and (held[id] < least or (held[id] == least and spare > 0)) then
      spare = held[id] == least and spare - 1 or spare
      plan[shard], held[id] = id, held[id] + 1
    end
    return plan[shard]
  end
  for shard = 1, SHARDS do
    give(shard, owners[shard])
  end
  local taker = 1
  for shard = 1, SHARDS do
    while not (plan[shard] or give(shard, workers[taker].id)) do
      taker = taker + 1
    end
  end
  return plan
end

-- The write goes through the term, so a leader that has been replaced cannot make it.
local function publish(term, zk, workers)
  if #workers == 0 then
    return true
  end
  local old, why, code = zk:get(PLAN)
  if not old and code ~= "no_node" then
    return nil, why
  end
  local new = tenure.json.encode(share_out(owners_in(old), workers))
  return new == old or term:multi { { old and "set" or "create", PLAN, new } }
end

return {
  election = "/examples/shards/leader",
  group = "/examples/shards/workers",
  member = {},

  start = function(app)
    local mine
    app.zk:node_cache(PLAN, {
      on_change = function(event)
        local shards = {}
        for shard, id in ipairs(owners_in(event.data)) do
          shards[#shards + 1] = id == app.id and shard or nil
        end
        local list = #shards > 0 and table.concat(shards, " ") or "none"
        if event.type ~= "initialized" and list ~= mine then
          mine = list
          print(("%s has shards: %s"):format(app.id, list))
        end
      end,
    })
  end,

  is_leader = function(term, app)
    print(app.id .. " leads")
    while app.group:await() do
      local workers = {}
      for _, member in ipairs(app.group:members()) do
        workers[#workers + 1] = member.enabled and not member.raw and member or nil
      end
      local done, why = publish(term, app.zk, workers)
      if not done then
        tenure.log.warn("cannot share out the shards yet: " .. tostring(why))
      end
      app.group:changed(not done and 1 or nil)
    end
    term:resign()
  end,
}
