-- Sends for a fixed time, then waits for the calls in flight, so that all the CPU measured
-- belongs to calls that are counted. An empty request leaves its connection idle.
local ffi = require("ffi")
ffi.cdef "int clock_gettime(int, long *); int getpid(void); int kill(int, int);"
local clock, started, seconds, status, expect, run, body, calls, worker = ffi.new("long[2]")

local function elapsed()
  ffi.C.clock_gettime(1, clock)
  local now = tonumber(clock[0]) + tonumber(clock[1]) / 1e9
  started = started or now
  return now - started
end

function setup(thread) worker = thread end

function init(args)
  seconds, status, expect, run, body = tonumber(args[1]), tonumber(args[2]), args[3], args[4], args[5]
  if not (body and body:find("<unique>")) then
    calls = {}
    local function add() calls[#calls + 1] = wrk.format(body and "POST" or "GET", nil, nil, body) end
    if os.getenv("TOKENS") == "" then add() else
      for token in io.lines(os.getenv("TOKENS")) do
        wrk.headers["Authorization"] = "Bearer " .. token
        add()
      end
    end
  end
  sent, answered, good, last, wrong = -1, 0, 0, 0, "" -- wrk asks for one request that it never sends
end

function request()
  if elapsed() < seconds then
    sent = sent + 1
    return calls and calls[sent % #calls + 1] or wrk.format("POST", nil, nil, (body:gsub("<unique>", run .. sent)))
  end
  if answered == sent then ffi.C.kill(ffi.C.getpid(), 2) end -- SIGINT: wrk reports and ends
  return ""
end

function response(code, _, text)
  answered, last = answered + 1, elapsed()
  if code == status and text:find(expect, 1, true) then
    good = good + 1
  else
    wrong = code .. " " .. text:sub(1, 500):gsub("%s", " ")
  end
end

function done(summary, latency)
  print(worker:get("sent") + summary.errors.connect, worker:get("good"), worker:get("last"),
        latency:percentile(50), latency:percentile(99), worker:get("wrong"))
end
