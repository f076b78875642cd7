return await parallel(
    [wf.invoke("summarise", {"topic": "tides"}), wf.invoke("inner", {"topic": "ice"}), wf.invoke("ask"), wf.invoke("panel")]
)
