"""Calls to any HTTP API, with a cache, retries, rate limits, a budget and batches.

Nothing here knows about prompts or chat. Other packages use three objects:

- `account.Account`, one for each command, holds the limits `--max-cost` and `--max-calls`.
- `caller.Caller`, one for each run, hands out the API clients and reports their counts and spend.
- `api_client.ApiClient`, one for each model or service in a run, fetches the reply to a request.

For `evalrun.load`, `live_client` has a `Caller` and an `ApiClient` that keep nothing between calls.

A provider describes its API by subclassing `api.Api`, and its server with an `endpoint.Endpoint`.
The other modules are parts of `ApiClient`, whose module describes the path of one request.
"""
