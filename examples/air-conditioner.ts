/** Air-conditioner command */
export interface Command {
  /** what to do */
  action: "turn_on" | "turn_off" | "set_temperature";
  /**
   * degrees Celsius
   * @integer
   * @minimum 16
   * @maximum 30
   */
  temperature: number | null;
  /**
   * the id of the air conditioner
   * @pattern ^AC-[0-9]{3}$
   */
  device_id: string | null;
}
