--- tenure exec
local common = require "tenure.cli.common"
local failure = require "tenure.cli.failure"
local flags = require "tenure.cli.flags"
local internal = require "tenure.internal"
local native = require "tenure.host.native"
local operations = require "tenure.host.operations"
local tenure = require "tenure"

local LOST, NOT_ACQUIRED, OWN_FAILURE, CANNOT_RUN, NOT_FOUND = 123, 124, 125, 126, 127
local STOPS = { INT = true, TERM = true, HUP = true, QUIT = true }

---@class tenure.cli.Job
---@field path string
---@field command string[]
---@field settings table<string, any>
---@field process tenure.internal.Process? while the command runs
---@field status integer? once it has ended, or a signal has ended the wait
---@field asked_to_stop boolean?

---@param job tenure.cli.Job
---@param term tenure.term
---@param id string
local function run_command(job, term, id)
  local process, message, code = internal.start_process(table.move(job.command, 1, #job.command, 1, {
    env = { TENURE_TOKEN = term.token, TENURE_ID = id },
    stdin = true,
    grace = job.settings.stop_timeout,
  }))
  if not process then
    failure.report(message)
    job.status = code == "not_found" and NOT_FOUND or code == "cancelled" and LOST or CANNOT_RUN
    return
  end
  job.process = process
  local result = process:wait()
  job.process, job.status = nil, result and result.status
end

---@param job tenure.cli.Job
---@param term tenure.term
---@param id string
local function run_once(job, term, id)
  local ran, message, code = term:once(job.path .. ".once", job.settings.once, function()
    run_command(job, term, id)
    return job.status == 0 or nil, job.status ~= 0 and "its status was not 0" or nil
  end)
  if ran == false then
    job.status = 0
  elseif not ran and not job.status and code ~= "not_leader" then
    failure.report(message)
    job.status = OWN_FAILURE
  end
end

---@param job tenure.cli.Job
---@param zk tenure.zookeeper
local function hold_and_run(job, zk)
  local settings = job.settings
  local id = settings.id or native.default_id()
  operations.status("standing by for %s", job.path)
  operations.ready()
  -- Copies that queued behind a hold would each run in turn.
  local timeout = settings.timeout or (settings.no_wait or settings.min_hold) and 0 or nil
  local term <close>, message, code = zk:lock(job.path, { id = id, timeout = timeout })
  if code == "timeout" then
    tenure.log.info(message .. ", so the command was not run")
    job.status = NOT_ACQUIRED
    return
  end
  local held, acquired_at = failure.unless(term, message), tenure.now()
  operations.status("leading %s", job.path)
  local running = held:spawn(settings.once and run_once or run_command, job, held, id)
  if running then
    running:join()
  end
  if not job.status then
    job.status = LOST
    tenure.log.error(("the term on %s is over: stopping the command"):format(job.path))
  elseif settings.min_hold and not job.asked_to_stop then
    local holding = held:spawn(tenure.sleep, math.max(0, acquired_at + settings.min_hold - tenure.now()))
    local _ = holding and holding:join()
  end
end

---@param job tenure.cli.Job
local function relay_signals(job)
  while true do
    local name, number = native.await_signal()
    if STOPS[name] and name ~= "HUP" then
      job.asked_to_stop = true
      operations.stopping()
    end
    if job.process then
      job.process:signal(name, true)
    elseif STOPS[name] then
      job.status = job.status or (128 + number)
      tenure.stop()
    end
  end
end

---@param settings table<string, any>
---@param operands string[]
---@return integer?
local function run(settings, operands)
  common.apply(settings)
  local job = { path = table.remove(operands, 1), command = operands, settings = settings }
  if #job.command == 0 then
    failure.usage("give a path and a command, as in: tenure exec /app/backup -- pg_dump app")
  elseif settings.no_wait and settings.timeout then
    failure.usage("give --no-wait or --timeout, not both")
  end
  operations.begin(settings)
  tenure.spawn(relay_signals, job)
  local zk
  local _ <close> = tenure.defer(function()
    if zk then
      zk:close()
    end
  end)
  tenure.run(function()
    zk = common.connect(settings, job.path)
    failure.check(pcall(zk.observe, zk, job.path)) -- which refuses a path that no election may have
    hold_and_run(job, zk)
  end)
  return job.status
end

---@type tenure.cli.Command
return {
  usage = "[flags] PATH -- COMMAND [ARGUMENT...]",
  summary = "Run a program, but only while leading",
  own_operands = 2,
  failure_status = OWN_FAILURE,
  flags = common.flags({
    { name = "timeout", value = "SECONDS", read = flags.seconds, help = "the longest wait behind others" },
    { name = "no-wait", help = "give up if another leads" },
    {
      name = "once",
      value = "KEY",
      read = function(key)
        return not key:find("[/%c]") and key:find("[^.]") and key or nil, "a name without slashes, such as a date"
      end,
      help = "run only if nobody has begun a run with this key",
    },
    { name = "min-hold", value = "SECONDS", read = flags.seconds, help = "keep others out for at least this long" },
  }, "guarded", "zookeeper", "quiet_log"),
  run = run,
}
