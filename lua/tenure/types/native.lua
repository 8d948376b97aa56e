---@meta tenure.host.native

---What the host's Lua files need from C; core/host describes each. Not for users.
---@class tenure.host.native
---@field take_variable fun(name: string): string?
---@field hide_argument fun(position: integer)
---@field real_path fun(path: string): string?
---@field default_id fun(): string
---@field log_failure fun(message: string, traceback: string?)
---@field watch_signals fun(stop_timeout: number)
---@field request_stop fun()
---@field await_stop fun()
---@field activities fun(): any[]
---@field await_end fun(activity: any)
---@field abandon fun(): boolean
local native = {}

return native
