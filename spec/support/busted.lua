-- Debian's busted command runs under Lua 5.1, so the suite starts busted itself.
require "busted.runner" { standalone = false }
