--- The life of a host, and its one way out. A signal, os.exit, tenure.stop and an error all request
--- the stop. A task that waits for the request then winds everything up and exits, so it works even
--- while the script's top level is still waiting for something.
local failure = require "tenure.cli.failure"
local native = require "tenure.host.native"
local operations = require "tenure.host.operations"
local tenure = require "tenure"

local lifecycle = {}

local exit_now = os.exit

local status = 0
local stop_was_called = false
---@type tenure.host.App?, tenure.task?
local app, starting

--- The activities that are the host's own, and not the script's.
local own = {}

---@param new_status integer the first that is not zero is kept
local function request_stop(new_status)
  status = status ~= 0 and status or new_status
  native.request_stop()
end

---@param code integer|boolean|nil
local function exit(code)
  code = (code == nil or code == true) and 0 or code or failure.FAILED
  code = math.tointeger(code) or error("bad argument #1 to 'exit' (a whole number or a boolean expected)", 2)
  if not native.abandon() then
    exit_now(status ~= 0 and status or code)
  end
  request_stop(code)
  tenure.sleep(math.huge)
end

---@param fn function
---@param ... any
local function attempt(fn, ...)
  local succeeded, problem = xpcall(fn, failure.trace, ...)
  if not succeeded then
    request_stop(failure.report(problem))
  end
end

---@param fn function
---@param ... any
---@return tenure.task
local function spawn_own(fn, ...)
  local task = tenure.spawn(attempt, fn, ...)
  own[task] = true
  return task
end

--- The script's tasks and handles, of one type or of all.
---@param type_name string?
---@return any[]
local function activities(type_name)
  local found = {}
  for _, activity in ipairs(native.activities()) do
    if not own[activity] and (not type_name or getmetatable(activity) == type_name) then
      found[#found + 1] = activity
    end
  end
  return found
end

--- Runs a step of the stop in a task of its own, so that an os.exit there ends only that step.
---@param fn function
---@param ... any
local function step(fn, ...)
  native.await_end(spawn_own(fn, ...))
end

local function wind_up()
  native.await_stop()
  operations.stopping()
  if app and starting then
    step(starting.cancel, starting)
    step(app.stop, app)
  end
  -- Tasks first: one may be at work under a lock, or as the leader of an election of its own.
  for _, task in ipairs(activities("tenure.task")) do
    step(task.cancel, task)
  end
  for _, type_name in ipairs { "tenure.latch", "tenure.selector" } do
    for _, election in ipairs(activities(type_name)) do
      step(election.close, election)
    end
  end
  -- One more turn, in which tenure.run raises the error of a last callback.
  tenure.sleep(0)
  exit_now(status) -- the module closes the sessions and ends the children
end

--- Runs the script's top level, and returns whether it waited for anything or left anything going.
---@param fn function
---@param ... any
---@return boolean
function lifecycle.run_script(fn, ...)
  for _, activity in ipairs(native.activities()) do
    own[activity] = true
  end
  local waited = false
  spawn_own(function()
    waited = true
  end)
  fn(...)
  return waited or #activities() > 0
end

--- Starts the app, and keeps it until the stop.
---@param new_app tenure.host.App
function lifecycle.serve(new_app)
  app, starting = new_app, spawn_own(new_app.start, new_app)
end

--- Stops once the script has no task or handle left.
function lifecycle.serve_while_active()
  operations.ready()
  spawn_own(function()
    repeat
      local left = activities()
      for _, activity in ipairs(left) do
        native.await_end(activity)
      end
    until #left == 0
    request_stop(0)
  end)
end

--- Calls `begin`, serves until the stop, and exits the process.
---@param begin function
function lifecycle.live(begin)
  local run, stop = tenure.run, tenure.stop
  rawset(os, "exit", exit)
  -- The script's own tenure.run would use the request up.
  rawset(tenure, "stop", function()
    stop_was_called = true
    stop()
  end)
  rawset(tenure, "run", function(...)
    operations.ready()
    return run(...)
  end)
  native.watch_signals()
  spawn_own(wind_up)
  attempt(begin)
  while true do
    if stop_was_called then
      request_stop(0)
    end
    attempt(run)
  end
end

return lifecycle
