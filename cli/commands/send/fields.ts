/** The options of a job that come from its record's own fields. */
import type { JobOptions, Priority } from "../../../shared/model/api.js";
import { PRIORITIES } from "../../../shared/model/priorities.js";
import { fieldText } from "../../records/field.js";
import { oneLine } from "../output.js";

export interface FieldOptions {
  keyField?: string;
  orderKeyField?: string;
  tenantField?: string;
  priorityField?: string;
}

interface NamedField {
  option: "key" | "orderKey" | "tenant" | "priority";
  name: string;
  /** Whether a record may lack the field or leave it empty. Its job then goes without the option. */
  optional: boolean;
}

export function namedFields(options: FieldOptions): NamedField[] {
  const fields = [
    { option: "key", name: options.keyField, optional: false },
    { option: "orderKey", name: options.orderKeyField, optional: false },
    { option: "tenant", name: options.tenantField, optional: true },
    { option: "priority", name: options.priorityField, optional: true },
  ];
  return fields.filter((field): field is NamedField => field.name !== undefined);
}

/** Whether this record shows that the field's name is no typing mistake. */
export function hasField(json: string, { name, optional }: NamedField): boolean {
  const field = fieldText(json, name);
  return "text" in field || (optional && field.blank !== "missing");
}

export function readFields(json: string, fields: NamedField[]): JobOptions | { problem: string } {
  const options: JobOptions = {};
  for (const { option, name, optional } of fields) {
    const field = fieldText(json, name);
    if ("problem" in field) {
      if (!(optional && field.blank)) return field;
    } else if (option !== "priority") {
      options[option] = field.text;
    } else {
      options.priority = priorityNamed(field.text);
      if (!options.priority) {
        return { problem: `"${name}" is "${oneLine(field.text, 40)}", not high, normal or low` };
      }
    }
  }
  return options;
}

function priorityNamed(text: string): Priority | undefined {
  const word = text.trim().toLowerCase() || "normal";
  return PRIORITIES.find((priority) => priority === word);
}
