-- Stores vectors by slot, unless their texts were erased while they were being made.
local key, epoch, items = unpack(args, 1, 3)
if redis.call('HGET', key, 'epoch') ~= epoch then return end
for i = 4, #args, 2 do
  if items == '' or redis.call('HEXISTS', items, args[i]) == 1 then
    redis.call('HSET', key, args[i], args[i + 1])
  end
end
