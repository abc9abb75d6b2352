"""The methods, by their names in 1.0 and in 0.3."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from a2a import types
from a2a.compat.v0_3 import conversions
from a2a.compat.v0_3 import types as old

from stepfleet.a2a import legacy
from stepfleet_gateway.a2a import messages, push_configs, reading
from stepfleet_gateway.a2a.call import Call


@dataclass(frozen=True, slots=True)
class Method:
    params: Any
    """The SDK's type."""
    answer: Callable[[Call, Any], Awaitable[Any]]


@dataclass(frozen=True, slots=True)
class LegacyMethod:
    name: str
    """In 1.0."""
    request: Any
    upgrade: Callable[[Any], Any]
    downgrade: Callable[[Any], Any]


METHODS = {
    "SendMessage": Method(types.SendMessageRequest, messages.send),
    "SendStreamingMessage": Method(types.SendMessageRequest, messages.send_streaming),
    "SubscribeToTask": Method(types.SubscribeToTaskRequest, messages.subscribe),
    "GetTask": Method(types.GetTaskRequest, reading.get),
    "ListTasks": Method(types.ListTasksRequest, reading.list_all),
    "CancelTask": Method(types.CancelTaskRequest, reading.cancel),
    "CreateTaskPushNotificationConfig": Method(
        types.TaskPushNotificationConfig, push_configs.create
    ),
    "GetTaskPushNotificationConfig": Method(
        types.GetTaskPushNotificationConfigRequest, push_configs.get
    ),
    "ListTaskPushNotificationConfigs": Method(
        types.ListTaskPushNotificationConfigsRequest, push_configs.list_all
    ),
    "DeleteTaskPushNotificationConfig": Method(
        types.DeleteTaskPushNotificationConfigRequest, push_configs.delete
    ),
}

LEGACY_METHODS = {
    "message/send": LegacyMethod(
        "SendMessage",
        old.SendMessageRequest,
        conversions.to_core_send_message_request,
        legacy.event,
    ),
    "message/stream": LegacyMethod(
        "SendStreamingMessage",
        old.SendStreamingMessageRequest,
        conversions.to_core_send_message_request,
        legacy.event,
    ),
    "tasks/resubscribe": LegacyMethod(
        "SubscribeToTask",
        old.TaskResubscriptionRequest,
        conversions.to_core_subscribe_to_task_request,
        legacy.event,
    ),
    "tasks/get": LegacyMethod(
        "GetTask", old.GetTaskRequest, conversions.to_core_get_task_request, legacy.task
    ),
    "tasks/cancel": LegacyMethod(
        "CancelTask", old.CancelTaskRequest, conversions.to_core_cancel_task_request, legacy.task
    ),
    "tasks/pushNotificationConfig/set": LegacyMethod(
        "CreateTaskPushNotificationConfig",
        old.SetTaskPushNotificationConfigRequest,
        conversions.to_core_create_task_push_notification_config_request,
        legacy.push_config,
    ),
    "tasks/pushNotificationConfig/get": LegacyMethod(
        "GetTaskPushNotificationConfig",
        old.GetTaskPushNotificationConfigRequest,
        conversions.to_core_get_task_push_notification_config_request,
        legacy.push_config,
    ),
    "tasks/pushNotificationConfig/list": LegacyMethod(
        "ListTaskPushNotificationConfigs",
        old.ListTaskPushNotificationConfigRequest,
        conversions.to_core_list_task_push_notification_config_request,
        lambda page: [legacy.push_config(each) for each in page["configs"]],
    ),
    "tasks/pushNotificationConfig/delete": LegacyMethod(
        "DeleteTaskPushNotificationConfig",
        old.DeleteTaskPushNotificationConfigRequest,
        conversions.to_core_delete_task_push_notification_config_request,
        lambda nothing: nothing,
    ),
}

RENAMED = {"tasks/send": "message/send", "tasks/sendSubscribe": "message/stream"}
"""From the drafts before 0.2."""

EXTENDED_CARD = ("GetExtendedAgentCard", "agent/getAuthenticatedExtendedCard")
