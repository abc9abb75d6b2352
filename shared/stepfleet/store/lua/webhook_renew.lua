-- Extends the lease of each attempt that is still the one in flight.
local lease_end = clock.now() + args[1]
for i = 2, #args, 2 do
  local receiver = webhooks.held(args[i], args[i + 1])
  if receiver then
    webhooks.lease(args[i], receiver, lease_end)
    webhooks.line_up(receiver)
  end
end
