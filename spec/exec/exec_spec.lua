local files = require "tenure.testing.files"
local processes = require "spec.support.processes"
local tenure = require "tenure"
local testing = require "tenure.testing"

local function output(command)
  command.capture = true
  return (assert(tenure.exec(command)))
end

describe("tenure.exec", function()
  it("passes each word as it is, with no shell", function()
    assert.is_true(tenure.exec { "true" })
    assert.equal("[a b][$HOME;*][][7]", output { "printf", "[%s]", "a b", "$HOME;*", "", 7 })
  end)

  it("returns output and errors apart", function()
    assert.same({ "out\n", "err\n" }, { tenure.exec { "sh", "-c", "echo out; echo err >&2", capture = true } })
  end)

  it("fails with the status, and the end of the errors", function()
    assert.same({ nil, "sh exited with status 3: oops", "exit_status", { status = 3, stdout = "", stderr = "oops\n" } },
      { tenure.exec { "sh", "-c", "echo oops >&2; exit 3", capture = true } })
    local _, message, code, result = tenure.exec { "sh", "-c", "kill -USR1 $$" }
    assert.matches("signal 10", message)
    assert.same({ "killed", { status = 138, signal = 10 } }, { code, result })
  end)

  it("names what kept a command from starting", function()
    assert.same({ nil, "cannot run no-such-program: No such file or directory", "not_found" },
      { tenure.exec { "no-such-program" } })
    local missing = testing.directory() .. "/missing/x"
    for _, option in ipairs { "cwd", "stdout", "stderr", "stdin_file" } do
      assert.same({ nil, ("cannot run true: %s: No such file or directory"):format(missing), "cannot_start" },
        { tenure.exec { "true", [option] = missing } })
    end
    assert.matches("Permission denied", select(2, tenure.exec { testing.file("text") }))
  end)

  it("raises on misuse", function()
    for pattern, command in pairs {
      ["a table such as"] = "ls -l",
      ["command is missing"] = {},
      ["not nil"] = { "echo", nil, "x" },
      ["zero byte"] = { "echo", "a\0b" },
      ['did you mean "timeout"'] = { "true", timout = 1 },
      ["names to values"] = { "true", env = { "A=1" } },
      ["variable A must be"] = { "true", env = { A = {} } },
      ["not both"] = { "true", stdin = "x", stdin_file = "y" },
    } do
      assert.error_matches(function() tenure.exec(command) end, pattern)
    end
  end)

  it("changes the environment and the directory", function()
    local directory = testing.directory()
    local env = { A = "1", B = 2, HOME = false }
    assert.equal("1 2 gone " .. directory .. "\n",
      output { "sh", "-c", "echo $A $B ${HOME-gone} $(pwd -P)", env = env, cwd = directory })
  end)

  it("feeds it more input than a pipe holds, whether or not it reads", function()
    local text = ("\0line\n"):rep(300000)
    assert.is_true(text == output { "cat", stdin = text })
    assert.is_true(tenure.exec { "true", stdin = text })
    assert.equal("", output { "cat" })
    assert.equal("filed", output { "cat", stdin_file = testing.file("filed") })
  end)

  it("writes to files, anew unless told to append", function()
    local path = testing.file("old\n")
    assert(tenure.exec { "sh", "-c", "echo a; echo b >&2; echo c", stdout = path, stderr = path })
    assert(tenure.exec { "echo", "d", stdout = path, append = true })
    assert.equal("a\nb\nc\nd\n", files.read(path))
  end)

  it("stops a command that writes more than max_output", function()
    local _, _, code, result = tenure.exec { "yes", capture = true, max_output = 1000 }
    assert.same({ "too_large", 1000 }, { code, #result.stdout })
    assert.equal("1234", output { "printf", "1234", max_output = 4 })
  end)

  it("gives a child only three descriptors, and default signals", function()
    local _ <close> = io.open(testing.file(""))
    assert.equal("0\n1\n2\n", output { "sh", "-c", "ls /proc/$$/fd; true" })
    local script = testing.file [[require("tenure").exec { "grep", "-E", "^Sig(Blk|Ign)", "/proc/self/status" }]]
    local masks = output { "sh", "-c", 'trap "" PIPE INT CHLD; exec lua5.4 "$0"', script }
    assert.matches("^SigBlk:%s+0+\nSigIgn:%s+%x+[08]0000000\n$", masks) -- from 32 up they are the C library's
  end)

  it("keeps tenure's passwords from children", function()
    local seen = output { "lua5.4", "-e", [[require("tenure").exec { "env" }]], env = {
      TENURE_REDIS_PASSWORD = "hunter2", TENURE_SENTINEL_PASSWORD = "hunter2", TENURE_ZOOKEEPER_DIGEST = "a:hunter2",
      TENURE_REDIS = "redis://:hunter2@127.0.0.1:1", TENURE_ID = "kept",
    } }
    assert.matches("TENURE_ID=kept", seen)
    assert.not_matches("hunter2", seen)
  end)

  it("lets other tasks run meanwhile", function()
    local path = testing.directory() .. "/go"
    local task = tenure.spawn(tenure.exec, { "sh", "-c", 'until [ -e "$0" ]; do sleep 0.01; done', path })
    tenure.spawn(files.write, path, "")
    assert.is_true(task:join(20))
  end)

  it("leaks no descriptor", function()
    local function count()
      return select(2, output { "sh", "-c", "ls /proc/$(ps -o ppid= -p $PPID | tr -d ' ')/fd" }:gsub("\n", ""))
    end
    local before = count()
    for _ = 1, 20 do
      output { "true" }
      tenure.exec { "no-such-program", capture = true }
    end
    assert.is_true(count() < before + 10) -- the count may catch its own command's pipes
  end)
end)

describe("a command and its descendants", function()
  local path
  before_each(function()
    path = testing.file("")
  end)

  it("get one TERM, and time to clean up", function()
    local script = [[trap 'echo term >>"$0.log"; sleep 0.2; echo done >>"$0.log"; exit' TERM; echo $$ >"$0"
      while :; do sleep 1 & wait; done]]
    local task = tenure.spawn(tenure.exec, { "sh", "-c", script, path, grace = 20 })
    processes.await_ids(path, 1)
    task:cancel()
    assert.equal("term\ndone\n", files.read(path .. ".log"))
  end)

  it("are gone before their cancelled task cleans up", function()
    local ids, alive
    local task = tenure.spawn(function()
      local _ <close> = tenure.defer(function() alive = processes.count_alive(ids) end)
      tenure.exec { "sh", "-c", processes.FAMILY, path, grace = 0.1 }
    end)
    ids = processes.await_ids(path, 3)
    assert.equal(3, processes.count_alive(ids))
    task:cancel()
    assert.equal(0, alive)
  end)

  it("end at the timeout, even if stopped", function()
    assert.same({ nil, "sh ran past its timeout", "timeout", { status = 143, signal = 15 } },
      { tenure.exec { "sh", "-c", "kill -STOP $$", timeout = 0.2, grace = 30 } })
  end)

  it("do not outlive the command", function()
    assert(tenure.exec { "sh", "-c", 'setsid sleep 300 & echo $! >"$0"', path, capture = true })
    assert.equal(0, processes.count_alive(processes.await_ids(path, 1)))
  end)

  for name, ending in pairs { ["os.exit"] = "os.exit(0)", ["the end of the Lua state"] = "", KILL = "tenure.run()" } do
    it("end with " .. name, function()
      local child <close> = processes.lua(([[
        local tenure, processes = require "tenure", require "spec.support.processes"
        tenure.spawn(tenure.exec, { "sh", "-c", processes.FAMILY, arg[1], grace = 0.1 })
        processes.await_ids(arg[1], 3)
        %s]]):format(ending), path)
      local ids = processes.await_ids(path, 3)
      if name == "KILL" then
        child:signal("KILL", true)
      end
      assert.equal(name == "KILL" and 137 or 0, assert(child:wait(20)).status)
      assert.equal(0, processes.count_alive(ids))
    end)
  end

  it("end with their term, before the next leader starts", function()
    local zookeeper <close> = testing.zookeeper()
    local zk <close> = zookeeper:connect { session_timeout = 4 }
    local first = zk:latch("/exec", {
      is_leader = function()
        tenure.exec { "sh", "-c", processes.FAMILY, path, grace = 600 }
      end,
    })
    local ids, alive = processes.await_ids(path, 3), nil
    zk:latch("/exec", { is_leader = function() alive = processes.count_alive(ids) end })
    first:close()
    assert.equal(0, testing.eventually(function() return alive end))
  end)
end)
