-- Appends to a run's log and applies the effects, if the fence is the latest.
-- Returns 1 while the caller owns the run, the id of the commit's first event (0 if it was
-- refused), then the signals that the caller has not seen.
-- After the eighth argument come the effects: for each, its length, its name and its arguments.
local run, fence, number, signals_seen, event_count, events, steps, progress = unpack(args, 1, 8)
local state = redis.call('HMGET', run, 'fence', 'status', 'commits', 'signals', 'events', 'first')
if state[1] ~= fence or state[2] ~= 'running' then return {0, 0} end
local first = tonumber(state[6])

-- A commit whose answer was lost comes again under the same number.
if tonumber(number) > tonumber(state[3]) then
  first = tonumber(state[5] or 0) + 1
  local last = first - 1 + event_count
  redis.call('HSET', run, 'commits', number, 'first', first, 'events', last, 'progress', progress)
  if events ~= '' or steps ~= '' then runs.write_entry(run, last, events, steps) end
  local at = 9
  while args[at] do
    local stop = at + args[at]
    effects[args[at + 1]](run, unpack(args, at + 2, stop))
    at = stop + 1
  end
  if at > 9 and redis.call('HGET', run, 'status') ~= 'running' then return {0, first} end
end

if tonumber(state[4] or 0) <= tonumber(signals_seen) then return {1, first} end
local reply = redis.call('LRANGE', run .. ':signals', signals_seen, -1)
table.insert(reply, 1, first)
table.insert(reply, 1, 1)
return reply
