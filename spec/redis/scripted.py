"""Usage: scripted.py PORT FILE

Answers each command with the text that the JSON in FILE has for its words or, failing that, for
its name. It hangs up after a text that ends in <EOF>. Other commands get +OK.
"""
import json
import socketserver
import sys

with open(sys.argv[2], encoding="utf-8") as file:
    REPLIES = json.load(file)


class Handler(socketserver.StreamRequestHandler):
    def read_word(self):
        size = int(self.rfile.readline()[1:])
        return self.rfile.read(size + 2)[:-2].decode()

    def handle(self):
        for line in self.rfile:
            words = [self.read_word() for _ in range(int(line[1:]))]
            reply = REPLIES.get(" ".join(words), REPLIES.get(words[0].upper(), "+OK\r\n"))
            self.wfile.write(reply.replace("<PORT>", sys.argv[1]).removesuffix("<EOF>").encode())
            if reply.endswith("<EOF>"):
                return


socketserver.ThreadingTCPServer.allow_reuse_address = True
with socketserver.ThreadingTCPServer(("127.0.0.1", int(sys.argv[1])), Handler) as server:
    print("listening", flush=True)
    server.serve_forever()
