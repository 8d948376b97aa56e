-- Families of processes, and what they use as /proc tells it.
local program = require "spec.support.program"
local read = require("tenure.testing.files").read
local tenure = require "tenure"

local family = {}

local function entries(directory)
  return assert(tenure.exec { "ls", directory, capture = true }):gmatch "%d+"
end

---@param pid integer
---@return integer[] pids it and its descendants
function family.of(pid)
  local pids = { pid }
  for _, member in ipairs(pids) do
    for child in (tenure.exec { "pgrep", "-P", member, capture = true } or ""):gmatch "%d+" do
      pids[#pids + 1] = tonumber(child)
    end
  end
  return pids
end

---@param pids integer[]
---@param kind "Rss"|"Pss"|"Anonymous" Pss divides each shared page among those that share it
---@return integer bytes
function family.memory(pids, kind)
  local bytes = 0
  for _, pid in ipairs(pids) do
    bytes = bytes + 1024 * read(("/proc/%d/smaps_rollup"):format(pid)):match(kind .. ":%s*(%d+)")
  end
  return bytes
end

---@param pids integer[]
---@return integer
function family.descriptors(pids)
  local count = 0
  for _, pid in ipairs(pids) do
    for _ in entries(("/proc/%d/fd"):format(pid)) do
      count = count + 1
    end
  end
  return count
end

---Of the threads that are alive now.
---@param pids integer[]
---@return number seconds on a processor
---@return integer wakeups times that a thread was given a processor
function family.processor(pids)
  local seconds, wakeups = 0, 0
  for _, pid in ipairs(pids) do
    for thread in entries(("/proc/%d/task"):format(pid)) do
      local running, slices = read(("/proc/%d/task/%d/schedstat"):format(pid, thread)):match "(%d+) %d+ (%d+)"
      seconds, wakeups = seconds + (running or 0) / 1e9, wakeups + (slices or 0)
    end
  end
  return seconds, wakeups
end

---Kills a program's youngest descendant: under the host, the worker. The shell that sends the signal
---is ready beforehand, so that the time returned is just before it.
---@param pid integer one of our children
---@return number time
function family.kill_youngest(pid)
  local pids = family.of(pid)
  local script = 'echo ready; read go && kill -KILL "$0" && echo go'
  local killer <close> = program.start { "sh", "-c", script, pids[#pids] }
  killer:expect "ready"
  local time = tenure.now()
  killer:ask "go"
  return time
end

return family
