--   <prefix>:provider:pace:<name>     hash: when the next call may start; how long calls take
--   <prefix>:provider:slots:<name>    calls in flight, by the end of their lease
--   <prefix>:provider:waiting:<name>  calls that were told to ask again, by arrival
-- All three lapse when a provider is no longer used.

local KEEP_MS = 86400000

function providers.key(part, name)
  return prefix .. ':provider:' .. part .. ':' .. name
end

function providers.write(command, key, ...)
  redis.call(command, key, ...)
  redis.call('PEXPIRE', key, KEEP_MS)
end

-- How many wait before `caller`, not counting ended runs at the front.
function providers.place_in_line(waiting, caller, now)
  for _ = 1, 100 do
    local first = redis.call('ZRANGE', waiting, 0, 0)[1]
    if not first or runs.is_live(redis.call('HGET', first:match('^(.*) '), 'status')) then break end
    redis.call('ZREM', waiting, first)
  end
  providers.write('ZADD', waiting, 'NX', now, caller)
  return redis.call('ZRANK', waiting, caller)
end
