"""A container's health check: probe.py PORT ROUTE TOKEN_VARIABLE. It prints the problems."""

import os
import sys
from http.client import HTTPConnection

port, route, variable = sys.argv[1:]
connection = HTTPConnection("127.0.0.1", int(port), timeout=10)
connection.request("GET", route, headers={"Authorization": f"Bearer {os.environ[variable]}"})
answer = connection.getresponse()
print(answer.read().decode())
sys.exit(answer.status != 200)
