-- A run is named by its key, <prefix>:t:<tenant>:run:<id>.
--   <run>                        hash: status, fence, counters, and JSON that Lua never opens
--   <run>:log                    stream; an entry's id is the id of its last event
--   <run>:signals                list of JSON [name, value]
--   <tenant>:runs[:<facet>:<x>]  ids by owner, agent and status, in the order of their making
--   <prefix>:due                 running runs by lease end, parked runs by timer
-- An unfinished run is always in a ready queue, in the due set, parked for a signal, or behind
-- another run on its thread.

local ENDED = {succeeded = true, failed = true, cancelled = true}

-- The start of the tenant's keys, and the run's id.
function runs.split(run)
  return string.match(run, '^(.*):run:([^:]+)$')
end

function runs.due()
  return prefix .. ':due'
end

function runs.is_live(status)
  return status and not ENDED[status]
end

function runs.set_status(run, status, ...)
  local tenant, id = runs.split(run)
  local before = redis.call('HGET', run, 'status')
  if before then redis.call('ZREM', tenant .. ':runs:status:' .. before, id) end
  if before == 'waiting' then redis.call('HDEL', run, 'waiting_on', 'strikes', 'crashes', 'kills') end
  redis.call('ZADD', tenant .. ':runs:status:' .. status, 0, id)
  redis.call('HSET', run, 'status', status, ...)
end

-- `events` and `steps` are JSON lines; `last` is the run's count of events, with these.
function runs.write_entry(run, last, events, steps)
  redis.call('XADD', run .. ':log', last .. '-*', 'events', events, 'steps', steps)
  redis.call('PUBLISH', run, '')
end

function runs.append(run, count, events, steps)
  runs.write_entry(run, redis.call('HINCRBY', run, 'events', count), events, steps)
end

-- One event about the run as a whole. `data` is a JSON object.
function runs.announce(run, type, data)
  runs.append(run, 1, string.format('["%s","",%.0f,%s]', type, clock.now(), data), '')
end

-- Stores a signal, then wakes whoever must take it. False if the run has ended.
function runs.signal(run, signal)
  local status, worker = unpack(redis.call('HMGET', run, 'status', 'worker'))
  if not runs.is_live(status) then return false end
  redis.call('HSET', run, 'signals', redis.call('RPUSH', run .. ':signals', signal))
  if status == 'waiting' then
    ready.resume(run)
  elseif status == 'running' then
    redis.call('PUBLISH', prefix .. ':worker:' .. worker, run)
  end
  return true
end

-- The field `unknown_jobs` has a line of JSON for each job or peer's task of unknown outcome.
function runs.list_unknown(run, tool, path)
  local call = cjson.encode({tool = tool, path = path})
  local earlier = redis.call('HGET', run, 'unknown_jobs') or ''
  redis.call('HSET', run, 'unknown_jobs', earlier .. call .. '\n')
  return call
end

-- Every ending comes through here, after the run's last event.
function runs.finish(run, status, outcome)
  runs.set_status(run, status, 'outcome', outcome, 'ended_at', clock.now())
  redis.call('ZREM', runs.due(), run)
  redis.call('DEL', run .. ':signals')
  redis.call('SREM', cancels.pending(), run)
  redis.call('ZADD', erase.finished(), clock.now(), run)
  jobs.close_all(run, status)
  peers.close_all(run)
  approvals.close_all(run)
  webhooks.schedule(run, 'run.' .. status)
  threads.leave(run)
  redis.call('PUBLISH', prefix .. ':ended', run)
end

effects.finish = runs.finish

function effects.park(run, signals_seen, wake_in_ms, waiting_on)
  -- A signal that came while the worker was deciding would never wake the run.
  if tonumber(redis.call('HGET', run, 'signals') or 0) > tonumber(signals_seen) then return end
  runs.set_status(run, 'waiting', 'waiting_on', waiting_on)
  runs.announce(run, 'run.waiting', '{"waiting_on":' .. waiting_on .. '}')
  if wake_in_ms == '' then
    redis.call('ZREM', runs.due(), run)
  else
    redis.call('ZADD', runs.due(), clock.now() + wake_in_ms, run)
  end
end

function effects.release(run)
  ready.join(run)
end
