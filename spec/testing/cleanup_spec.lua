local processes = require "spec.support.processes"
local testing = require "tenure.testing"

describe("the testing kit", function()
  for name, ending in pairs {
    ["returns"] = "",
    ["calls os.exit"] = "os.exit(1)",
    ["is killed"] = "os.execute 'kill -9 $PPID'",
  } do
    it("leaves no server and no file when the process " .. name, function()
      local child <close> = processes.lua([[
        local server = require("tenure.testing").zookeeper().servers[1]
        print(server:pid(), server.directory:match("(.*)/"))
        io.flush()
      ]] .. ending)
      local pid, directory = assert(child:wait(90)).stdout:match("(%d+)\t(.*)\n")
      assert.is_false(processes.is_alive(math.tointeger(pid)))
      assert.matches("tenure%.", directory)
      assert.is_nil(io.open(directory))
    end)
  end
end)

describe("testing.eventually", function()
  it("returns the first true results, past errors", function()
    local calls = 0
    assert.same({ 3, "x" }, { testing.eventually(function()
      calls = calls + 1
      assert(calls > 1)
      return calls > 2 and calls, "x"
    end) })
  end)

  it("raises with the last failure", function()
    assert.error_matches(function()
      testing.eventually(function() error("not so", 0) end, 0.05, "a miracle")
    end, "waited 0.05 s in vain for a miracle: not so")
  end)
end)
