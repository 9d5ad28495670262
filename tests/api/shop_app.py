"""A FastAPI application that echoes the parameters that it parsed."""

from typing import Annotated, Literal

from fastapi import Cookie, Depends, FastAPI, Form, Header, HTTPException, Query, UploadFile
from fastapi.security import APIKeyQuery, HTTPBasic, HTTPBearer
from pydantic import BaseModel, Field

app = FastAPI(title="Café Shop")


class Part(BaseModel):
    name: str
    weight: float = Field(1, gt=0)
    parts: list[Part] = []


class Order(BaseModel):
    id: int
    part: Part
    speed: Literal["slow", "fast"] = "slow"


class Change(BaseModel):
    note: str | None = None
    paid: bool = False


@app.get("/items/{name}", tags=["items"])
def get_item(
    name: str,
    x_trace_id: Annotated[str, Header()],
    size: Annotated[list[int] | None, Query()] = None,
    fresh: bool = False,
    basket: Annotated[str | None, Cookie()] = None,
):
    """Look up a thing on the shelves."""
    if name == "nothing":
        raise HTTPException(404, "no such item")
    return {"name": name, "trace": x_trace_id, "size": size, "fresh": fresh, "basket": basket}


@app.post("/orders/{id}", tags=["orders"])
def place_order(id: int, order: Order):
    return {"path": id, "order": order}


@app.patch("/orders/{id}", tags=["orders"])
def change_order(id: int, change: Change):
    return change.model_dump(exclude_unset=True)


@app.put("/prices", tags=["items"])
def set_prices(prices: list[float]):
    return sum(prices)


@app.post("/feedback")
def give_feedback(text: Annotated[str, Form()], stars: Annotated[list[int], Form()]):
    return {"text": text, "stars": stars}


@app.post("/photos")
async def add_photo(photo: UploadFile, caption: Annotated[str, Form()]):
    return {"name": photo.filename, "bytes": list(await photo.read()), "caption": caption}


@app.get("/me")
def whoami(token: Annotated[object, Depends(HTTPBearer())]):
    return token.credentials[::-1]


@app.get("/till")
def till(
    login: Annotated[object, Depends(HTTPBasic(auto_error=False))],
    key: Annotated[str, Depends(APIKeyQuery(name="key", auto_error=False))],
):
    return {"user": login and login.username, "key": key and key[::-1]}
