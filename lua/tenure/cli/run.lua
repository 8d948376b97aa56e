--- tenure run
local App = require "tenure.host.app"
local common = require "tenure.cli.common"
local failure = require "tenure.cli.failure"
local flags = require "tenure.cli.flags"
local lifecycle = require "tenure.host.lifecycle"
local native = require "tenure.host.native"
local paths = require "tenure.host.paths"
local scripts = require "tenure.host.script"
local tenure = require "tenure"

---@param settings table<string, any>
local function use_throwaway_zookeeper(settings)
  local started, zookeeper = pcall((require "tenure.testing.zookeeper"))
  if not started then
    failure.raise(failure.FAILED, "--dev: %s", zookeeper)
  end
  settings.zookeeper = zookeeper.address
  native.take_variable("TENURE_ZOOKEEPER") -- no child may be led to the real servers either
  tenure.log.info("started a throwaway ZooKeeper on " .. zookeeper.address)
end

---@param settings table<string, any>
---@param operands string[]
local function run(settings, operands)
  common.apply(settings)
  local path = table.remove(operands, 1) or failure.usage("which script? Write: tenure run [flags] SCRIPT")
  local script = scripts.load(path)
  paths.set(path)
  _G.arg = { [0] = path, table.unpack(operands) }

  lifecycle.live(settings.stop_timeout, function()
    if settings.dev then
      use_throwaway_zookeeper(settings)
    end
    common.show_to_script(settings)
    local did_work = lifecycle.run_script(script.run, script, operands)
    local app = App.new(script, settings, operands)
    if app:has_work() then
      lifecycle.serve(app)
    elseif did_work then
      lifecycle.serve_while_active()
    else
      failure.usage("%s starts nothing: return a table with election, group or start, or spawn a task", path)
    end
  end)
end

---@type tenure.cli.Command
return {
  usage = "[flags] SCRIPT [ARGUMENT...]",
  summary = "Run a Lua script as a leader, a member of a group or a client of Redis",
  own_operands = 1,
  flags = common.flags({
    { name = "dev", help = "use a throwaway local ZooKeeper, whatever else is set" },
    { name = "id", value = "ID", help = "this host's name in the election and the group" },
    { name = "election", value = "PATH", help = "the election to stand in" },
    { name = "stop-timeout", value = "SECONDS", read = flags.seconds, default = 20, help = "how long a stop may take" },
  }, "zookeeper", "redis", "log"),
  run = run,
}
