--   <prefix>:health  recent samples of the fleet's figures, as JSON, by time

function health.samples()
  return prefix .. ':health'
end

-- When the first of these runs was queued, or `latest`. One that is behind another is not yet due.
function health.first_queued(keys, latest)
  for _, run in ipairs(keys) do
    local queued_at, behind = unpack(redis.call('HMGET', run, 'queued_at', 'waiting_on'))
    if queued_at and not behind then latest = math.min(latest, tonumber(queued_at)) end
  end
  return latest
end

-- By how many ms the lowest score of this sorted set lies in the past.
function health.lateness(key, now)
  return math.max(now - tonumber(redis.call('ZRANGE', key, 0, 0, 'WITHSCORES')[2] or now), 0)
end
