import json

from stepfleet import Agent, App, ModelError, mock, with_session
from stepfleet.models.summaries import INSTRUCTIONS

app = App()

TOOLS = {
    "get_weather": "Give the forecast for a city.",
    "send_email": "Send an e-mail message to a recipient.",
    "convert_currency": "Convert an amount from one currency to another.",
    "book_flight": "Reserve a seat on an airline flight.",
    "translate_text": "Translate text into another language.",
    "refund_order": "Refund the payment for a customer's order.",
    "restart_server": "Restart a machine in the data centre.",
    "create_event": "Add a meeting to the calendar.",
}
for name, description in TOOLS.items():
    app.tool(lambda: "ok", name=name, description=description)


def within_limit(request):
    if sum(len(message.content) for message in request.messages) > 8000:
        return ModelError("too long", "context_overflow")
    return "the notes" if request.system == INSTRUCTIONS else "done"


app.add("small", Agent(model=mock(respond=within_limit)))
app.add("coded", with_session(Agent(model="test/scripted"), "windowed:2"))


def planning(request):
    """Its one subtask tells what the planner was shown, and the answer repeats it."""
    if not request.output_schema:
        return request.messages[-1].content
    first = request.messages[0].content
    examples = json.loads(first.partition("\n")[2]) if first.startswith("[examples]") else []
    return json.dumps({"subtasks": [f"saw {[each['task'] for each in examples]}"]})


app.model("planning", mock(respond=planning))
