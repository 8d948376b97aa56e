---@meta tenure

---@class tenure
---@field version string
---@field json tenure.json
---@field log tenure.log
local tenure = {}

---Runs `fn` as a task and returns its results. With no `fn`, serves tasks and callbacks until `tenure.stop()`.
---@param fn? function
---@param ... any
---@return any ...
function tenure.run(fn, ...) end

---Makes `tenure.run` return.
function tenure.stop() end

---Starts a task. One that is spawned inside a term ends with the term.
---@param fn function
---@param ... any
---@return tenure.task
function tenure.spawn(fn, ...) end

---@param seconds number
function tenure.sleep(seconds) end

---Starts a task that calls `fn` now and then once a period.
---@param seconds number
---@param fn fun()
---@return tenure.task
function tenure.every(seconds, fn) end

---Returns a value for a `<close>` variable, which calls `fn` however its block is left.
---@param fn fun()
---@return tenure.deferred
function tenure.defer(fn) end

---Seconds on a clock that never steps, and counts while the machine is suspended.
---@return number
function tenure.now() end

---A descriptor that is readable whenever `tenure.step` has work.
---@return integer
function tenure.pollfd() end

---Runs what is due, without waiting.
function tenure.step() end

---Opens a ZooKeeper session.
---@param servers string such as "a:2181,b:2181/chroot"
---@param options? tenure.zookeeper_options
---@return tenure.zookeeper? zk
---@return string? message
---@return string? code
function tenure.zookeeper(servers, options) end

---@class tenure.deferred

---@class tenure.task
local task = {}

---Waits for the task, and returns its results or raises its error.
---@param timeout? number
---@return any ... nil, message, code if it was cancelled or is still running
function task:join(timeout) end

---Stops the task and runs its `<close>` handlers.
function task:cancel() end

---@return boolean
function task:is_running() end

---@alias tenure.log_level "debug"|"info"|"warn"|"error"|"off"

---@class tenure.log
local log = {}

---@param ... any
function log.debug(...) end

---@param ... any
function log.info(...) end

---@param ... any
function log.warn(...) end

---@param ... any
function log.error(...) end

---Returns the least level that was being written, and sets it if one is given.
---@param level? tenure.log_level
---@return tenure.log_level
function log.level(level) end

---Returns the format that was in use, and sets it if one is given.
---@param format? "text"|"json"
---@return "text"|"json"
function log.format(format) end

return tenure
