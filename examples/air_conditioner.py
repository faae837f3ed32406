from typing import Literal

from pydantic import BaseModel, Field


class Command(BaseModel):
    """Air-conditioner command"""

    action: Literal["turn_on", "turn_off", "set_temperature"] = Field(description="what to do")
    temperature: int | None = Field(ge=16, le=30, description="degrees Celsius")
    device_id: str | None = Field(pattern=r"^AC-[0-9]{3}$", description="the id of the air conditioner")
