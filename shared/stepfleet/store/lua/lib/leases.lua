-- Gives the run to `holder` under a new fence, and returns what a holder needs to know.
function leases.grant(run, holder, lease_end)
  local fence = redis.call('HINCRBY', run, 'fence', 1)
  runs.set_status(run, 'running', 'worker', holder, 'commits', 0)
  redis.call('ZADD', runs.due(), lease_end, run)
  local fields = redis.call('HMGET', run, 'agent', 'definition', 'priority', 'start', 'signals',
    'thread', 'turn_start', 'turn_inbox', 'strikes', 'crashes', 'kills')
  return {run, fence, unpack(fields)}
end
