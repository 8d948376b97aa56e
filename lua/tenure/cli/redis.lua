--- tenure redis
local common = require "tenure.cli.common"
local failure = require "tenure.cli.failure"
local tenure = require "tenure"
local text = require "tenure.cli.text"

---@param node tenure.redis_node
---@return string
local function details_of(node)
  local ranges = {}
  for i, range in ipairs(node.slots or {}) do
    ranges[i] = range.first == range.last and tostring(range.first) or range.first .. "-" .. range.last
  end
  return node.slots and "slots " .. table.concat(ranges, ",")
    or node.master and "of " .. node.master
    or node.epoch and "epoch " .. node.epoch
    or ""
end

---@param settings table<string, any>
---@param operands string[]
local function run(settings, operands)
  common.apply(settings)
  local url, options = common.redis(settings)
  url = operands[1] or url
  if not url or #operands > 1 then
    failure.usage("give one URL, such as redis+sentinel://s1:26379/mymaster, or set TENURE_REDIS")
  end
  local db <close> = failure.check(pcall(tenure.redis, url, options))
  local nodes = failure.unless(db:nodes())
  if settings.json then
    return text.json { nodes = nodes }
  end
  local rows = { { "ROLE", "ADDRESS", "STATE", "DETAILS" } }
  for _, node in ipairs(nodes) do
    rows[#rows + 1] = { node.role, node.address, node.healthy and "up" or "down", details_of(node) }
  end
  text.table(rows)
end

---@type tenure.cli.Command
return {
  usage = "[flags] [URL]",
  summary = "Show a Redis master with its replicas and sentinels, or a cluster's slots",
  flags = common.flags({ common.JSON_FLAG }, "redis", "quiet_log"),
  run = run,
}
