-- Records an attempt and what follows it, unless it is recorded already or has lost its lease.
local delivery, fence, attempt, status, wait_ms = unpack(args)
local receiver = webhooks.held(delivery, fence)
if not receiver then return end

redis.call('RPUSH', delivery .. ':attempts', attempt)
redis.call('HDEL', delivery, 'sent_at', 'next_attempt_at')
redis.call('ZREM', receiver .. ':sending', delivery)
if status == 'pending' then
  redis.call('HINCRBY', delivery, 'failures', 1)
  return webhooks.queue(delivery, tonumber(wait_ms))
end

redis.call('ZREM', receiver, delivery)
webhooks.line_up(receiver)
webhooks.set_status(delivery, status)
if redis.call('HEXISTS', delivery, 'orphan') == 1 then webhooks.delete(delivery) end
