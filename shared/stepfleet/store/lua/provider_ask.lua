-- Returns {1, ms until the call may start}, or {0, ms until it should ask again}.
-- A repeat keeps the same slot. It may use up one more start, which errs on the safe side.
local name, caller = args[1], args[2]
local interval, limit, lease_ms = tonumber(args[3]), tonumber(args[4]), tonumber(args[5])
local pace, slots, waiting =
  providers.key('pace', name), providers.key('slots', name), providers.key('waiting', name)
local SOON_MS, POLL_MS, LONGEST_GUESS_MS, LONGEST_MS = 1000, 25, 60000, 300000

local now = clock.now()
local ahead = providers.place_in_line(waiting, caller, now)
local state = redis.call('HMGET', pace, 'next', 'typical')
local next_start, typical = tonumber(state[1] or 0), tonumber(state[2] or 1000)
local delay = math.max(next_start - now, 0)

-- Those in front go first, unless they leave the provider idle.
local wait = 0
local turn = delay + (now < next_start + SOON_MS and ahead * interval or 0)
if turn > SOON_MS then wait = turn - SOON_MS / 2 end

if limit > 0 then
  redis.call('ZREMRANGEBYSCORE', slots, '-inf', now)
  if not redis.call('ZSCORE', slots, caller) and redis.call('ZCARD', slots) >= limit then
    -- Half the likely wait: the front asks often, and the back parks. A few slow calls must not
    -- send everyone away while slots stand free, so the guess is trusted only as the wait grows.
    local guess = POLL_MS + typical * (ahead / 2 + 0.05) / limit
    local waited = now - redis.call('ZSCORE', waiting, caller)
    wait = math.max(wait, math.min(guess, SOON_MS + waited / 2, LONGEST_GUESS_MS))
  end
end
if wait > 0 then return {0, math.ceil(math.min(wait, LONGEST_MS))} end

redis.call('ZREM', waiting, caller)
if limit > 0 then providers.write('ZADD', slots, now + lease_ms, caller) end
if interval > 0 then providers.write('HSET', pace, 'next', now + delay + interval) end
return {1, math.ceil(delay)}
