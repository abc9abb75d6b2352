"""The support example, with a refund that lasts until its worker is killed."""

from examples.support import app as example

example.SETTLING_SECONDS = 600
app = example.app
