-- Has wrk pipeline as many requests as the argument says, and end with its counts as JSON.

function init(arguments)
  local batch = wrk.format():rep(tonumber(arguments[1]))
  request = function() return batch end
end

function done(summary, latency)
  local e = summary.errors
  print(string.format('{"requests": %d, "seconds": %f, "p99": %f, "errors": %d}', summary.requests,
    summary.duration / 1e6, latency:percentile(99) / 1e6, e.connect + e.read + e.write + e.status + e.timeout))
end
