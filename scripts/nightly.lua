-- Runs a command once a day, on whichever of several machines leads.
--
--   tenure run --zookeeper a:2181,b:2181,c:2181 nightly.lua 03:00 pg_dump --file app.sql app
--
-- The time is UTC. A day is not run twice when leadership changes. If nobody led at that time, it is
-- run late; if its run failed or was cut short, that is reported and left to you.
local tenure = require "tenure"

local hour, minute = (arg[1] or ""):match("^(%d%d?):([0-5]%d)$")
local command = { table.unpack(arg, 2) }
if not hour or tonumber(hour) > 23 or #command == 0 then
  error("usage: nightly.lua HH:MM COMMAND [ARGUMENT...]", 0)
end
local due = hour * 3600 + minute * 60

local function run_today(term, app)
  local day = os.date("!%Y-%m-%d")
  local ran, message, code = term:once(app.election.path .. "-runs", day, function()
    print(("%s: starting on %s"):format(day, app.id))
    return tenure.exec(command)
  end)
  if ran ~= nil then
    print(day .. (ran and ": done" or ": done before"))
  elseif code == "failed" or code == "unfinished" then
    print(("%s: %s: %s"):format(day, code == "failed" and "failed" or "cut short", message))
  else
    error(message) -- ends the term, and the next leader tries
  end
  return day
end

return {
  election = "/examples/nightly",

  is_leader = function(term, app)
    local settled
    tenure.every(10, function()
      if os.time() % 86400 >= due and os.date("!%Y-%m-%d") ~= settled then
        settled = run_today(term, app)
      end
    end)
  end,
}
