--- How the host fails: with one message, and an exit status that says whose fault it was.
local native = require "tenure.host.native"
local tenure = require "tenure"

local failure = { FAILED = 1, USAGE = 2 }

local Expected = {}

--- Raises a failure that needs no traceback.
---@param status integer
---@param format string
---@param ... any
---@return any never
function failure.raise(status, format, ...)
  error(setmetatable({ status = status, message = format:format(...) }, Expected))
end

--- Raises a failure in what the user typed: a flag, a variable or the script's table.
---@param format string
---@param ... any
---@return any never
function failure.usage(format, ...)
  failure.raise(failure.USAGE, format, ...)
end

--- Returns the result of a call, or raises its failure.
---@generic T
---@param result T?
---@param message any
---@return T
function failure.unless(result, message)
  return result or failure.raise(failure.FAILED, "%s", message)
end

--- The same for a call under pcall, whose misuse is the user's.
---@param called boolean
---@param result any
---@param message string?
---@param code string?
---@return any
function failure.check(called, result, message, code)
  if not called or code == "bad_address" or code == "bad_url" then
    failure.usage("%s", message or result)
  end
  return failure.unless(result, message)
end

--- A message handler for xpcall.
---@param problem any
---@return any
function failure.trace(problem)
  if type(problem) == "string" and not problem:find("\nstack traceback:", 1, true) then
    return debug.traceback(problem, 2)
  end
  return problem
end

--- Logs whatever was raised.
---@param problem any
---@return integer status
function failure.report(problem)
  if tenure.log.level() == "off" then
    tenure.log.level("error") -- a process must not die without a word
  end
  if getmetatable(problem) == Expected then
    native.log_failure(problem.message)
    return problem.status
  end
  local shown, text = pcall(tostring, problem)
  text = shown and text or "an error that cannot be shown"
  local message, traceback = text:match("^(.-)\n(stack traceback:.*)$")
  native.log_failure(message or text, traceback)
  return failure.FAILED
end

return failure
