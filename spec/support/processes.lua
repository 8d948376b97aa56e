-- Helpers for specs about child processes.
local files = require "tenure.testing.files"
local internal = require "tenure.internal"
local testing = require "tenure.testing"

local processes = {}

-- A zombie is not alive: in a container, nobody may ever reap it.
function processes.is_alive(pid)
  return files.read(("/proc/%d/stat"):format(pid)):find("%) [^ZX]") ~= nil
end

-- Waits until a file holds `count` process ids, and returns them.
function processes.await_ids(path, count)
  return testing.eventually(function()
    local ids = {}
    for id in files.read(path):gmatch("(%d+)\n") do
      ids[#ids + 1] = math.tointeger(id)
    end
    return #ids == count and ids
  end)
end

function processes.count_alive(ids)
  local count = 0
  for _, id in ipairs(ids) do
    count = count + (processes.is_alive(id) and 1 or 0)
  end
  return count
end

-- A shell, its child, and a grandchild that leaves the session and ignores TERM. Each adds its id to
-- the file $0.
processes.FAMILY = [[
sleep 300 & echo $! >>"$0"
(setsid sh -c 'trap "" TERM; echo $$ >>"$0"; exec sleep 300' "$0" &)
echo $$ >>"$0"; wait
]]

-- Starts Lua source in an interpreter of its own.
function processes.lua(source, ...)
  return assert(internal.start_process { capture = true, linger = true, "lua5.4", testing.file(source), ... })
end

return processes
