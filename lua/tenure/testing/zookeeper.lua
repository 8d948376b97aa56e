local Server = require "tenure.testing.server"
local files = require "tenure.testing.files"
local internal = require "tenure.internal"
local options = require "tenure.options"
local ports = require "tenure.testing.ports"
local proxy = require "tenure.testing.proxy"
local tenure = require "tenure"

local DEBIAN_JAR = "/usr/share/java/zookeeper.jar"
local MOST_SERVERS = 9

local COMMON = {
  ["admin.enableServer"] = false,
  ["4lw.commands.whitelist"] = "*",
  maxClientCnxns = 0,
  preAllocSize = 1024,
}
local STOCK = { tickTime = 2000, initLimit = 10, syncLimit = 5 }
local QUICK = {
  tickTime = 100,
  initLimit = 200,
  syncLimit = 30,
  minSessionTimeout = 200,
  maxSessionTimeout = 120000,
  forceSync = "no",
  ["fastleader.maxNotificationInterval"] = 1000,
}
local LIGHT_JVM = { "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Xms16m", "-Xmx1g" }

---@return string
local function class_path()
  local home = os.getenv("TENURE_ZOOKEEPER_HOME")
  if home and home ~= "" then
    local found = tenure.exec { "realpath", "-e", "--", home .. "/lib", capture = true }
    if not found then
      error(("TENURE_ZOOKEEPER_HOME is %s, which has no lib directory"):format(home), 0)
    end
    return found:sub(1, -2) .. "/*"
  end
  local jar <close> = io.open(DEBIAN_JAR)
  if not jar then
    error("no ZooKeeper server: install libzookeeper-java, or set TENURE_ZOOKEEPER_HOME to an unpacked release", 0)
  end
  return DEBIAN_JAR .. ":/usr/share/java/slf4j-simple.jar"
end

---@class tenure.testing.ZooKeeperServer: tenure.testing.Server
---@field id integer
---@field package settings table
---@field package quorum_port integer
---@field package election_port integer
local Member = Server.extend()
Member.name = "ZooKeeper"
Member.hint = "the ZooKeeper server needs Java: install default-jre-headless"

function Member:command()
  assert(tenure.exec { "mkdir", "-p", self.directory .. "/data" })
  files.write(self.directory .. "/data/myid", self.id .. "\n")
  local command = { "java", "-XX:-UsePerfData", "-Dzookeeper.jmx.log4j.disable=true" }
  table.insert(command, "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn")
  local main = (self.settings.servers or 1) > 1 and "quorum.QuorumPeerMain" or "ZooKeeperServerMain"
  for _, words in ipairs {
    self.settings.stock and {} or LIGHT_JVM,
    self.settings.java or {},
    { "-cp", class_path(), "org.apache.zookeeper.server." .. main, "./zoo.cfg" },
  } do
    table.move(words, 1, #words, #command + 1, command)
  end
  return command
end

--- "standalone", "leader" or "follower"; nil while it does not serve.
---@return string?
function Member:mode()
  return (self:ask("srvr", 0.5) or ""):match("Mode: (%a+)")
end
Member.is_ready = Member.mode

--- The figures of the command mntr, such as zk_watch_count.
---@return table<string, number|string>
function Member:metrics()
  local metrics = {}
  for name, value in assert(self:ask("mntr")):gmatch("([^\t\n]+)\t([^\n]*)") do
    metrics[name] = tonumber(value) or value
  end
  return metrics
end

--- Kills it and removes its data. It then starts empty.
function Member:wipe()
  self:kill()
  files.remove(self.directory .. "/data")
end

--- One ZooKeeper server, or several.
---@class tenure.testing.ZooKeeper
---@field address string the connect string
---@field servers tenure.testing.ZooKeeperServer[]
---@field links { from: integer, to: integer, proxy: tenure.testing.Proxy }[] with quorum_proxies
local Ensemble = {}
Ensemble.__index = Ensemble

---@param ensemble tenure.testing.ZooKeeper
---@param method string
local function each(ensemble, method)
  for _, server in ipairs(ensemble.servers) do
    server[method](server)
  end
end

--- Starts the servers that are down, and waits until all serve.
function Ensemble:start()
  each(self, "launch")
  each(self, "await")
end

function Ensemble:stop()
  each(self, "stop")
end

function Ensemble:kill()
  each(self, "kill")
end

function Ensemble:pause()
  each(self, "pause")
end

function Ensemble:resume()
  each(self, "resume")
end

function Ensemble:wipe()
  each(self, "wipe")
end

function Ensemble:restart()
  self:stop()
  self:start()
end

function Ensemble:close()
  each(self, "close")
  for _, link in ipairs(self.links) do
    link.proxy:close()
  end
end
Ensemble.__close = Ensemble.close

--- A connected handle, with the options of tenure.zookeeper.
---@param settings table?
function Ensemble:connect(settings)
  return (assert(tenure.zookeeper(self.address, settings)))
end

--- Ends the session of a handle on the server, as expiry would.
---@param zk tenure.zookeeper
function Ensemble:expire(zk)
  assert(internal.end_session(self.address, zk))
end

--- A proxy to the first server.
---@return tenure.testing.Proxy
function Ensemble:proxy()
  return self.servers[1]:proxy()
end

--- The server that leads the ensemble now.
---@return tenure.testing.ZooKeeperServer?
function Ensemble:leader()
  for _, server in ipairs(self.servers) do
    local mode = server:mode()
    if mode and mode ~= "follower" then
      return server
    end
  end
end

--- Holds all quorum traffic between one server and the others, until `heal`. Votes may still
--- pass, since a server calls a peer back at the peer's own address.
---@param server tenure.testing.ZooKeeperServer
function Ensemble:isolate(server)
  assert(#self.links > 0, "isolate needs several servers and quorum_proxies = true")
  for _, link in ipairs(self.links) do
    if link.from == server.id or link.to == server.id then
      link.proxy:hold()
    end
  end
end

function Ensemble:heal()
  for _, link in ipairs(self.links) do
    link.proxy:restore()
  end
end

--- The line of `server`'s configuration that says how it reaches `peer`.
---@param ensemble tenure.testing.ZooKeeper
---@param server tenure.testing.ZooKeeperServer
---@param peer tenure.testing.ZooKeeperServer
---@return string
local function route(ensemble, server, peer)
  local function via(port, patience)
    if server == peer or not server.settings.quorum_proxies then
      return port
    end
    local link = proxy(ports.address(peer.host, port), { host = peer.host, patience = patience })
    table.insert(ensemble.links, { from = server.id, to = peer.id, proxy = link })
    return link.port
  end
  -- A follower often comes just before its new leader listens. If it were accepted and dropped, it
  -- would vote again while the leader waited out initLimit.
  return ("%s:%d"):format(ports.address(peer.host, via(peer.quorum_port, 2)), via(peer.election_port))
end

---@param ensemble tenure.testing.ZooKeeper
---@param server tenure.testing.ZooKeeperServer
local function configure(ensemble, server)
  local own = { dataDir = "./data", clientPort = server.port, clientPortAddress = server.host }
  for _, peer in ipairs(#ensemble.servers > 1 and ensemble.servers or {}) do
    own["server." .. peer.id] = route(ensemble, server, peer)
  end
  -- Of two lines with one key, the later counts.
  local lines = {}
  for _, layer in ipairs { COMMON, server.settings.stock and STOCK or QUICK, server.settings.config or {}, own } do
    for key, value in pairs(layer) do
      lines[#lines + 1] = ("%s=%s\n"):format(key, value)
    end
  end
  files.write(server.directory .. "/zoo.cfg", table.concat(lines))
end

---@class tenure.testing.ZooKeeperOptions
---@field servers integer? 1 by default
---@field stock boolean? ZooKeeper's own timing and syncing, and the JVM's own tuning
---@field config table<string, any>? more lines for zoo.cfg
---@field java string[]? more flags for the JVM
---@field host string? a loopback address
---@field port integer? the first server's client port
---@field quorum_proxies boolean? put each link between two servers behind a proxy

--- Starts ZooKeeper, and returns once it serves.
---@param settings tenure.testing.ZooKeeperOptions?
---@return tenure.testing.ZooKeeper
return function(settings)
  settings = options.check(settings, {
    servers = "number",
    stock = "boolean",
    config = "table",
    java = "table",
    host = "string",
    port = "number",
    quorum_proxies = "boolean",
  })
  local count = math.tointeger(settings.servers or 1)
  if not count or count < 1 or count > MOST_SERVERS then
    error(('option "servers" must be a whole number from 1 to %d'):format(MOST_SERVERS), 2)
  end
  local ensemble, addresses = setmetatable({ servers = {}, links = {} }, Ensemble), {}
  for id = 1, count do
    local server = Server.new(Member, settings.host, id == 1 and settings.port or nil)
    server.id, server.settings = id, settings
    if count > 1 then
      server.quorum_port, server.election_port = server:reserve_port(), server:reserve_port()
    end
    ensemble.servers[id], addresses[id] = server, server.address
  end
  ensemble.address = table.concat(addresses, ",")
  for _, server in ipairs(ensemble.servers) do
    configure(ensemble, server)
  end
  local started, message = pcall(ensemble.start, ensemble)
  if not started then
    ensemble:close()
    error(message, 0)
  end
  return ensemble
end
