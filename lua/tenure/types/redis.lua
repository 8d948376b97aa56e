---@meta

---@class tenure.tls_options
---@field ca? string A file or directory; the system's authorities by default.
---@field cert? string
---@field key? string
---@field server_name? string What the certificate must name; the dialled host by default.

---@class tenure.redis_event
---@field type string The sentinel's channel, such as "+sdown" or "+switch-master".
---@field role "master"|"replica"|"sentinel" What the event is about.
---@field address string Its address; for "+switch-master", the new master's.
---@field master string The master at that time.
---@field sentinel string Who said so.

---@class tenure.redis_options
---@field timeout? number For each operation, and for the first connection.
---@field connect_timeout? number
---@field wait? boolean
---@field username? string
---@field password? string
---@field client_name? string
---@field tls? tenure.tls_options|boolean
---@field address_map? table<string, string>
---@field max_attempts? integer
---@field pool_size? integer
---@field max_pending? integer
---@field master_changed? fun(new: string, old: string)
---@field on_event? fun(event: tenure.redis_event)
---@field failover_hold? number
---@field sentinel_username? string
---@field sentinel_password? string
---@field sentinel_tls? tenure.tls_options|boolean

---@class tenure.redis_node
---@field address string
---@field role "master"|"replica"|"sentinel"
---@field healthy boolean
---@field master? string Of a replica.
---@field epoch? integer Of a master under Sentinel.
---@field slots? { first: integer, last: integer }[] Of a master in a cluster.

---@class tenure.subscribe_options
---@field on_gap? fun() Messages may have been missed here.
---@field max_queued? integer Bytes.

---A table gives its elements, or its keys and values.
---@alias tenure.redis_argument string|number|table

---@alias tenure.redis_script fun(keys?: (string|number)[], arguments?: (string|number)[]): any, string?, string?

---@class tenure.subscription
local subscription = {}

function subscription:close() end

---Any other name adds the command of that name.
---@class tenure.redis_pipeline
---@field [string] fun(self: tenure.redis_pipeline, ...: tenure.redis_argument)
local p = {}

---@param ... tenure.redis_argument The command's name and arguments.
function p:call(...) end

---@param script tenure.redis_script
---@param keys? (string|number)[]
---@param arguments? (string|number)[]
function p:run(script, keys, arguments) end

---Any other name sends the command of that name.
---@class tenure.redis_view
---@field [string] fun(self: tenure.redis_view, ...: tenure.redis_argument): any, string?, string?
local db = {}

---@param ... tenure.redis_argument The command's name and arguments.
---@return any reply false for a null
---@return string? message
---@return string? code
function db:call(...) end

---@param fn fun(p: tenure.redis_pipeline)
---@param options? { timeout?: number }
---@return any[]? replies
---@return string? message
---@return string? code
---@return any[]? replies_so_far
function db:pipeline(fn, options) end

---@param fn fun(t: tenure.redis_pipeline)
---@param options? { watch?: string|string[], timeout?: number }
---@return any[]|false|nil replies false if it did not run because of the watch
---@return string? message
---@return string? code
---@return any[]? replies_so_far
function db:transaction(fn, options) end

---@param source string
---@param options? { read_only?: boolean }
---@return tenure.redis_script
function db:script(source, options) end

---@param pattern? string
---@param options? { type?: string, count?: integer }
---@return fun(): string?
function db:each_key(pattern, options) end

---@param channels string|string[]
---@param on_message fun(message: string, channel: string)
---@param options? tenure.subscribe_options
---@return tenure.subscription? subscription
---@return string? message
---@return string? code
function db:subscribe(channels, on_message, options) end

---@param patterns string|string[]
---@param on_message fun(message: string, channel: string, pattern: string)
---@param options? tenure.subscribe_options
---@return tenure.subscription? subscription
---@return string? message
---@return string? code
function db:psubscribe(patterns, on_message, options) end

---@param channels string|string[]
---@param on_message fun(message: string, channel: string)
---@param options? tenure.subscribe_options
---@return tenure.subscription? subscription
---@return string? message
---@return string? code
function db:ssubscribe(channels, on_message, options) end

---@param key? string Needed on a cluster.
---@return string? address
---@return string? message
---@return string? code
function db:master(key) end

---@return tenure.redis_node[]? nodes
---@return string? message
---@return string? code
function db:nodes() end

---A view that reads from a replica.
---@return tenure.redis_view
function db:replica() end

---A view whose writes Redis refuses once a newer term has written.
---@param term tenure.term|{ token: integer }|integer
---@param options? { name?: string }
---@return tenure.redis_view
function db:fenced(term, options) end

---@class tenure.redis: tenure.redis_view
local handle = {}

function handle:close() end

---@class tenure
local tenure = {}

---@param url string
---@param options? tenure.redis_options
---@return tenure.redis? db
---@return string? message
---@return string? code
function tenure.redis(url, options) end
