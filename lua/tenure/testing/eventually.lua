local tenure = require "tenure"

local DEFAULT_TIMEOUT, LONGEST_PAUSE = 20, 0.05

---@param failure any an error, or the second result of a call that gave no value
---@return string
local function describe(failure)
  if type(failure) == "table" and failure.message then
    failure = failure.message -- a failed assertion of busted's
  end
  return failure == nil and "" or ": " .. tostring(failure)
end

--- Calls `fn` until it returns a true value, and returns its results. An error counts as "not yet".
--- Tasks and callbacks run between the calls. Raises after `timeout` seconds, with the last error.
---@param fn fun(): any, ...
---@param timeout number? 20 by default
---@param what string? what was awaited, for the error
---@return any ...
return function(fn, timeout, what)
  if type(fn) ~= "function" then
    error("eventually needs a function, not a " .. type(fn), 2)
  end
  timeout = timeout or DEFAULT_TIMEOUT
  local deadline, pause = tenure.now() + timeout, 0.001
  while true do
    local late = tenure.now() >= deadline
    local results = table.pack(pcall(fn))
    if results[1] and results[2] then
      return table.unpack(results, 2, results.n)
    elseif late then
      local failure = describe(results[results[1] and 3 or 2])
      error(("waited %g s in vain for %s%s"):format(timeout, what or "a true value", failure), 2)
    end
    tenure.sleep(pause)
    pause = math.min(pause * 1.5, LONGEST_PAUSE)
  end
end
