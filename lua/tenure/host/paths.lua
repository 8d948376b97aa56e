--- Where `require` looks under the host.
local native = require "tenure.host.native"

local paths = {}

--- Puts `first` before and `last` after a search path. Unless the user has set the path, its
--- relative entries go: a daemon should not load code from whatever directory it was started in.
---@param path string
---@param variable string
---@param first string[]
---@param last string[]
---@return string
local function rebuild(path, variable, first, last)
  local chosen = ";" .. (os.getenv(variable .. "_5_4") or os.getenv(variable) or "") .. ";"
  for entry in path:gmatch("[^;]+") do
    local is_chosen = chosen:find(";" .. entry .. ";", 1, true)
    if is_chosen or entry:find("^/") then
      table.insert(is_chosen and first or last, entry)
    end
  end
  return table.concat(table.move(last, 1, #last, #first + 1, first), ";")
end

--- Looks beside the script, then along LUA_PATH, in the rock tree that holds the host, in the
--- user's own tree, and in the system's directories.
---@param script string
function paths.set(script)
  local beside = (native.real_path(script) or ""):match("^([^;?]*)/[^/]*$")
  local trees = { (native.real_path("/proc/self/exe") or ""):match("^(.*)/bin/[^/]*$") }
  trees[#trees + 1] = os.getenv("HOME") and os.getenv("HOME") .. "/.luarocks"
  local lua, c = {}, {}
  for _, tree in ipairs(trees) do
    lua[#lua + 1] = ("%s/share/lua/5.4/?.lua;%s/share/lua/5.4/?/init.lua"):format(tree, tree)
    c[#c + 1] = tree .. "/lib/lua/5.4/?.so"
  end
  package.path = rebuild(package.path, "LUA_PATH", { beside and beside .. "/?.lua;" .. beside .. "/?/init.lua" }, lua)
  package.cpath = rebuild(package.cpath, "LUA_CPATH", { beside and beside .. "/?.so" }, c)
end

return paths
