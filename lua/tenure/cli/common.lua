--- The flags that commands share, and what they do.
local failure = require "tenure.cli.failure"
local flags = require "tenure.cli.flags"
local native = require "tenure.host.native"
local tenure = require "tenure"

local common = {}

local LONGEST_SECRET = 4096
local SECRETS = { "zookeeper_digest", "redis_password", "sentinel_password" }

---@param level string
---@return tenure.cli.Flag[]
local function log_flags(level)
  local levels, formats = flags.one_of("debug", "info", "warn", "error", "off"), flags.one_of("text", "json")
  return {
    { name = "log-level", value = "LEVEL", read = levels, default = level, help = "debug, info, warn, error or off" },
    { name = "log-format", value = "FORMAT", read = formats, default = "text", help = "text or json" },
  }
end

---@type table<string, tenure.cli.Flag[]>
local GROUPS = {
  zookeeper = {
    { name = "zookeeper", value = "SERVERS", help = "ZooKeeper, as host:port,host:port/chroot" },
    { name = "session-timeout", value = "SECONDS", read = flags.seconds, help = "of the ZooKeeper session" },
    { name = "connect-timeout", value = "SECONDS", read = flags.seconds, help = "how long to wait for ZooKeeper" },
    { name = "zookeeper-digest-file", value = "FILE", help = "holds user:password; or set TENURE_ZOOKEEPER_DIGEST" },
  },
  redis = {
    { name = "redis", value = "URL", may_hold_password = true, help = "Redis, Sentinel or Cluster" },
    { name = "redis-password-file", value = "FILE", help = "or set TENURE_REDIS_PASSWORD" },
    { name = "sentinel-password-file", value = "FILE", help = "or set TENURE_SENTINEL_PASSWORD" },
  },
  guarded = {
    { name = "id", value = "ID", help = "this host's name, by default its host name and process id" },
    { name = "stop-timeout", value = "SECONDS", read = flags.seconds, default = 20, help = "how long a stop may take" },
    { name = "metrics", value = "ADDRESS", help = "serve /metrics, /health and /leader on this port or host:port" },
  },
  log = log_flags("info"),
  quiet_log = log_flags("warn"),
}

common.JSON_FLAG = { name = "json", help = "print JSON" }

--- A command's flags: its own, then those of the groups that it names.
---@param own tenure.cli.Flag[]
---@param ... "zookeeper"|"redis"|"guarded"|"log"|"quiet_log"
---@return tenure.cli.Flag[]
function common.flags(own, ...)
  for _, name in ipairs { ... } do
    table.move(GROUPS[name], 1, #GROUPS[name], #own + 1, own)
  end
  return own
end

---@param text string
---@param source string
---@return string
local function clean_secret(text, source)
  if #text > LONGEST_SECRET then
    failure.usage("%s holds more than %d bytes, so it is no password", source, LONGEST_SECRET)
  elseif text:find("%z") then
    failure.usage("%s holds a zero byte: save it as UTF-8, not UTF-16", source)
  end
  local secret = text:gsub("^\239\187\191", ""):match("^([^\r\n]+)%s*$")
  return secret or failure.usage("%s must hold one line, and not an empty one", source)
end

---@param path string
---@return string
local function read_secret(path)
  local file <close>, message = io.open(path, "rb")
  if not file then
    return failure.usage("cannot read the password file %s", message)
  end
  local text, trouble = file:read(LONGEST_SECRET + 1)
  if trouble then
    failure.usage("cannot read the password file %s: %s", path, trouble)
  end
  return clean_secret(text or "", path)
end

--- Sets up the log, and moves passwords from their variables and files into the settings.
---@param settings table<string, any>
function common.apply(settings)
  tenure.log.level(settings.log_level)
  tenure.log.format(settings.log_format)
  for _, name in ipairs(SECRETS) do
    local variable = "TENURE_" .. name:upper()
    local text, path = native.take_variable(variable) or "", settings[name .. "_file"]
    settings[name] = path and read_secret(path) or text ~= "" and clean_secret(text, variable) or nil
  end
end

--- Makes os.getenv answer with the servers and passwords that are in force, however they were given,
--- so that a script which connects by itself has them while its children do not.
---@param settings table<string, any>
function common.show_to_script(settings)
  local getenv, shown = os.getenv, {}
  for _, name in ipairs { "zookeeper", "redis", table.unpack(SECRETS) } do
    shown["TENURE_" .. name:upper()] = settings[name]
  end
  rawset(os, "getenv", function(name)
    return shown[name] or getenv(name)
  end)
end

--- Takes a script's `zookeeper` or `redis`, which is a string, { string, options... } or absent,
--- and lays the settings over it.
---@param given string|table|nil
---@param address string?
---@param overrides table<string, any>
---@return string? address
---@return table options
local function merge(given, address, overrides)
  local merged = {}
  for _, layer in ipairs { type(given) == "table" and given or { given }, { address }, overrides } do
    for name, value in pairs(layer) do
      merged[name] = value
    end
  end
  address, merged[1] = merged[1], nil
  return address, merged
end

--- The arguments for tenure.zookeeper.
---@param settings table<string, any>
---@param given string|table|nil
---@return string?, table
function common.zookeeper(settings, given)
  return merge(given, settings.zookeeper, {
    session_timeout = settings.session_timeout,
    connect_timeout = settings.connect_timeout,
    digest = settings.zookeeper_digest,
  })
end

--- Connects to the ZooKeeper of the settings, for a command that works on `path`.
---@param settings table<string, any>
---@param path string
---@return tenure.zookeeper
function common.connect(settings, path)
  local address, options = common.zookeeper(settings)
  if not address then
    failure.usage("which ZooKeeper? Give --zookeeper, or set TENURE_ZOOKEEPER")
  end
  options.wait = false
  local zk = failure.check(pcall(tenure.zookeeper, address, options))
  failure.check(pcall(zk.node_cache, zk, path)):close() -- a bad path is refused without a wait
  return failure.unless(zk:await(settings.connect_timeout or 15))
end

--- The arguments for tenure.redis.
---@param settings table<string, any>
---@param given string|table|nil
---@return string?, table
function common.redis(settings, given)
  return merge(given, settings.redis, {
    password = settings.redis_password,
    sentinel_password = settings.sentinel_password,
  })
end

return common
