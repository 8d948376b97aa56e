-- Makes `require "tenure"` load the copy that has starve.c in it, and returns that file's functions.
package.cpath = assert(package.searchpath("tenure", package.cpath)):gsub("tenure%.so$", "starved/?.so")
return (require "tenure.starve")
