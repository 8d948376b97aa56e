-- Usage: memory.lua c|lua COUNT WORKLOAD [SETTING=VALUE]...
-- Runs the workload again and again, failing COUNT allocations from the first, then from the
-- second, and so on until it makes fewer. Prints how many runs were starved and how many failed.
-- With STARVE_TRACE set it announces each run, which shows where a crash was.
local starve = require "spec.exhaustion.starved"

local kind, count, name = arg[1], tonumber(arg[2]), arg[3]
local starved, failed = 0, 0

-- A request that could not be sent or read costs the connection, and with it a write's reply.
local function judge(failure, struck)
  if failure and not (struck and (failure:lower():find("memory") or failure:find("^unknown_outcome"))) then
    io.stderr:write(("%s %d, from allocation %d: %s\n"):format(kind, count, starved + 1, failure:match("[^\n]*")))
    os.exit(false)
  end
  starved, failed = starved + (struck and 1 or 0), failed + (failure and 1 or 0)
  return not struck
end

local function begin()
  if os.getenv("STARVE_TRACE") then io.stderr:write("allocation ", starved + 1, "\n") end
  starve.begin(kind, starved + 1, count)
end

if name == "require" then
  repeat
    begin()
    local loaded, failure = pcall(require, "tenure")
    local struck = starve.finish()
    package.loaded.tenure = nil
  until judge(not loaded and failure or nil, struck)
  assert(require("tenure").run(math.max, 1, 2) == 2)
else
  local trial = require "spec.exhaustion.trial"
  local shared = trial.prepare(table.unpack(arg, 4))
  repeat until judge(trial.run(name, shared, begin, starve.finish))
end
print(starved, failed)
