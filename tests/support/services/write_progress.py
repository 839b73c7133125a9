"""Follow a driver's call while it is under way."""

import asyncio


class Progress:
    """Records what a driver reports of its writes."""

    def __init__(self):
        self.sent = []
        self.results = []

    def sending(self, write):
        assert write not in [result.write for result in self.results], "sent after it was final"
        self.sent.append(write)

    def finished(self, result):
        assert result.write not in [earlier.write for earlier in self.results], "told twice"
        self.results.append(result)


async def until(condition, seconds=20):
    async with asyncio.timeout(seconds):
        while not condition():  # noqa: ASYNC110
            await asyncio.sleep(0.005)
