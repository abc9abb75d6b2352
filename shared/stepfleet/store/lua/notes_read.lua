-- A run that was given a thread midway still has its earlier notes.
local run, key, values = args[1], notes.key(args[1]), {}
for i = 2, #args do
  values[i - 1] = redis.call('HGET', key, args[i]) or redis.call('HGET', run .. ':notes', args[i])
end
return values
