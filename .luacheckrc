std = "lua54"
max_line_length = 120
exclude_files = { "build", "**/node_modules" }

-- A <close> variable is there for its closing, which luacheck takes for no use.
ignore = { "211/_.*", "411/_", "421/_", "431/_", "212/self" }

files["spec"] = { std = "+busted" }
files["rockspec"] = { std = "rockspec" }
files["lua/tenure/types"] = { unused = false, unused_args = false, max_line_length = false }
