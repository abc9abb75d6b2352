-- Makes a delivery due now, with all its retries ahead, unless it is being sent at this moment.
local delivery = args[1]
local status, sent_at = unpack(redis.call('HMGET', delivery, 'status', 'sent_at'))
if not status or sent_at then return end
redis.call('HSET', delivery, 'failures', 0)
webhooks.set_status(delivery, 'pending')
webhooks.queue(delivery, 0)
