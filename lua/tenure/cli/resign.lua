--- tenure resign
local failure = require "tenure.cli.failure"
local flags = require "tenure.cli.flags"
local inspect = require "tenure.cli.inspect"
local tenure = require "tenure"
local text = require "tenure.cli.text"

local POLL = 0.02

local FLAGS = {
  { name = "timeout", value = "SECONDS", read = flags.seconds, default = 30, help = "how long to wait for it" },
}

return inspect.command("Ask an election's leader to step down and go to the back", FLAGS, function(zk, path, settings)
  local _, lease, leader = inspect.election(zk, path)
  if not leader then
    return failure.raise(failure.FAILED, "nobody leads %s", path)
  elseif not lease then
    return failure.raise(failure.FAILED, "%s is led by %s, which is not tenure and cannot be asked", path, leader.id)
  end
  -- The request names one term, so it can never unseat a later leader.
  local record = path .. ".lease/" .. lease.uuid
  local asked, message, code = zk:multi { { "check", record }, { "set", path .. ".lease", lease.uuid } }
  failure.unless(asked or code == "no_node", message)
  local deadline = tenure.now() + settings.timeout
  local queue, successor
  repeat
    if tenure.now() > deadline then
      failure.raise(failure.FAILED, "%s was asked, but has not stepped down within %g s", leader.id, settings.timeout)
    end
    tenure.sleep(POLL)
    queue, lease, successor = inspect.election(zk, path)
  until #queue == 0 or not (lease and record:find(lease.uuid, 1, true))
  successor = successor or queue[1]
  if settings.json then
    text.json { resigned = leader.id, leader = successor and successor.id or tenure.json.null }
  else
    text.table { { "resigned", leader.id }, { "leader", successor and successor.id or "none" } }
  end
end)
