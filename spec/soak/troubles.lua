-- The soak's faults. Each does its harm, waits for `seconds`, and undoes it.
local tenure = require "tenure"

local function any(list)
  return list[math.random(#list)]
end

local function down(server, seconds)
  server:kill()
  tenure.sleep(seconds)
  server:start()
end

local function frozen(thing, seconds)
  thing:pause()
  tenure.sleep(seconds)
  thing:resume()
end

local function on_links(world, method, seconds, ...)
  local links = any(world.workers).links
  for _, link in ipairs(links) do
    link[method](link, ...)
  end
  tenure.sleep(seconds)
  for _, link in ipairs(links) do
    link:restore()
  end
end

---@type table<string, fun(world: table, seconds: number)>
local troubles = {}

function troubles.links_held(world, seconds)
  on_links(world, "hold", seconds, any { "requests", "replies", "both" })
end

function troubles.links_cut(world, seconds)
  on_links(world, "cut", seconds)
end

function troubles.links_slow(world, seconds)
  on_links(world, "delay", seconds, math.random() / 4)
end

function troubles.zookeeper_down(world, seconds)
  down(any(world.ensemble.servers), seconds)
end

function troubles.zookeeper_frozen(world, seconds)
  frozen(any(world.ensemble.servers), seconds)
end

function troubles.zookeeper_isolated(world, seconds)
  world.ensemble:isolate(any(world.ensemble.servers))
  tenure.sleep(seconds)
  world.ensemble:heal()
end

function troubles.queue_node_deleted(world)
  local path = any { "/soak/leader", "/soak/members" }
  local names = world.zk:children(path) or {}
  if #names > 0 then
    world.zk:delete(path .. "/" .. any(names))
  end
end

function troubles.host_frozen(world, seconds)
  frozen(world.mortal.host, seconds)
end

function troubles.host_killed(world)
  world.mortal.host:signal("KILL", math.random(2) == 1)
  world.mortal.host:wait()
end

function troubles.redis_master_down(world, seconds)
  down(world.group:master(), seconds)
end

function troubles.redis_master_frozen(world, seconds)
  frozen(world.group:master(), seconds)
end

function troubles.redis_failover(world)
  world.group:begin_failover()
end

function troubles.sentinel_down(world, seconds)
  down(any(world.group.sentinels), seconds)
end

function troubles.cluster_node_down(world, seconds)
  down(any(world.cluster.servers), seconds)
end

function troubles.cluster_node_frozen(world, seconds)
  frozen(any(world.cluster.servers), seconds)
end

function troubles.redis_clients_dropped(world)
  any(any({ world.group, world.cluster }).servers):call("CLIENT", "KILL", "TYPE", any { "normal", "pubsub" })
end

return troubles
