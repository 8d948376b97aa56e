-- Usage: descriptors.lua require FREE
--        descriptors.lua reconnect|WORKLOAD [SETTING=VALUE]...
-- Loads tenure with only FREE descriptors left, and then with plenty. Or runs the workload with
-- none left, then one, and so on until it works. Prints each failure.
local starve = require "spec.exhaustion.starved"

local LIMIT = 200
local hoard = {}
starve.limit_descriptors(LIMIT)

local function leave(free)
  repeat
    local file = io.open("/dev/null")
    hoard[#hoard + 1] = file
  until not file
  for _ = 1, free do table.remove(hoard):close() end
end

local function relieve()
  while #hoard > 0 do table.remove(hoard):close() end
end

if arg[1] == "require" then
  -- Opened beforehand, or it would be Lua's search that fails.
  package.preload.tenure = assert(package.loadlib(package.searchpath("tenure", package.cpath), "luaopen_tenure"))
  leave(tonumber(arg[2]))
  local loaded, failure = pcall(require, "tenure")
  relieve()
  if not loaded then print(failure) end
  assert(require("tenure").run(math.max, 1, 2) == 2)
  return
end

local trial = require "spec.exhaustion.trial"
local shared = trial.prepare(table.unpack(arg, 2))

if arg[1] == "reconnect" then
  local tenure, testing = require "tenure", require "tenure.testing"
  local link = testing.proxy(shared.zookeeper)
  local zk = assert(tenure.zookeeper(link.address, { session_timeout = 2 }))
  local latch = assert(zk:latch(shared.root .. "/election"))
  local token = assert(latch:await(20)).token
  -- Not even the descriptors of the lost connection can be used again.
  starve.limit_descriptors(3)
  link:drop()
  testing.eventually(function() return not latch:has_leadership() end)
  starve.limit_descriptors(LIMIT)
  assert(assert(latch:await(20)).token > token)
  return
end

-- Each try that lacks a descriptor ends when its time does. A slow one only costs another.
for free = 0, 60 do
  shared.connect_timeout = free < 30 and 0.25 or nil
  local failure = trial.run(arg[1], shared, function() leave(free) end, relieve)
  if not failure then return end
  print(failure:match("[^\n]*"))
end
error("sixty descriptors are not enough")
