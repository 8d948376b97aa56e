-- A child that takes commands and gives answers as lines of tab-separated words. It ends with us.
local files = require "tenure.testing.files"
local internal = require "tenure.internal"
local tenure = require "tenure"

---@class Program
---@field name string
---@field process any
---@field directory string
---@field input file*
---@field output file*
---@field partial string a line whose end has not been written yet
---@field unread string[][]
---@field patience number seconds
---@field poll number seconds between looks at its output
local Program = {}
Program.__index = Program

local function split(line)
  local words = {}
  for word in (line .. "\t"):gmatch "(.-)\t" do
    words[#words + 1] = word
  end
  return words
end

---Sends one command.
---@param ... string|number
function Program:send(...)
  assert(self.input:write(table.concat({ ... }, "\t"), "\n"))
  assert(self.input:flush())
end

---Takes the first line not yet taken that begins with these words, if it has been printed.
---@param ... string
---@return string[]? rest its other words
function Program:take(...)
  local text = self.partial .. self.output:read "a"
  local taken = 0
  for line in text:gmatch "([^\n]*)\n" do
    self.unread[#self.unread + 1], taken = split(line), taken + #line + 1
  end
  self.partial = text:sub(taken + 1)
  local count, start = select("#", ...), table.concat({ ... }, "\t")
  for index, words in ipairs(self.unread) do
    if #words >= count and table.concat(words, "\t", 1, count) == start then
      table.remove(self.unread, index)
      return table.move(words, count + 1, #words, 1, {})
    end
  end
end

---@return string errors what it has written to standard error
function Program:errors()
  return files.read(self.directory .. "/errors")
end

---As take, but waits for the line. Raises if the program ends first, or after `self.patience` seconds.
---@param ... string
---@return string[] rest
function Program:expect(...)
  local deadline, ended = tenure.now() + self.patience, nil
  while true do
    local words = self:take(...)
    if words then
      return words
    elseif ended or tenure.now() > deadline then
      local why = ended and "ended with status " .. ended.status or "is silent"
      error(('%s %s, and has not said "%s"\n%s'):format(self.name, why, table.concat({ ... }, " "), self:errors()), 2)
    end
    ended = self.process:wait(self.poll)
  end
end

---Sends a command, and waits for the line that begins with the same word.
---@param command string
---@param ... string|number
---@return string[] rest
function Program:ask(command, ...)
  self:send(command, ...)
  return self:expect(command)
end

---@return integer
function Program:pid()
  return self.process:pid()
end

---@param name string such as "KILL" or "STOP"
---@param whole_group? boolean
function Program:signal(name, whole_group)
  self.process:signal(name, whole_group)
end

---Kills it and its descendants, and removes its files.
function Program:close()
  if io.type(self.input) == "file" then
    self.input:close()
    self.output:close()
    self.process:close()
    files.remove(self.directory)
  end
end
Program.__close = Program.close

local program = {}

---@param command (string|number)[]
---@param options? { patience?: number, poll?: number }
---@return Program
function program.start(command, options)
  options = options or {}
  local directory = files.directory()
  assert(tenure.exec { "mkfifo", directory .. "/input" })
  -- Opened for reading too, so as not to wait for the child, nor to be signalled when it has died.
  local input = assert(io.open(directory .. "/input", "r+"))
  local process = assert(internal.start_process {
    stdout = directory .. "/output",
    stderr = directory .. "/errors",
    grace = 0,
    detached = true,
    "sh", "-c", 'exec "$@" <"$0"', directory .. "/input", table.unpack(command),
  })
  return setmetatable({
    name = command[1],
    process = process,
    directory = directory,
    input = input,
    output = assert(io.open(directory .. "/output")),
    partial = "",
    unread = {},
    patience = options.patience or 60,
    poll = options.poll or 0.005,
  }, Program)
end

return program
