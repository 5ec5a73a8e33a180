// ESLint runs from the root of the repository, and covers all TypeScript and JavaScript that is not generated.

import js from "@eslint/js";
import { defineConfig } from "eslint/config";
import typescript from "typescript-eslint";

const tests = ["sdk/typescript/test/**/*.{ts,js}", "**/testdata/**/*.{ts,js,mjs,cjs}"];
const globals = ["AbortController", "AbortSignal", "Buffer", "DOMException", "URL", "console", "process"];

export default defineConfig(
  { ignores: ["**/gen/", "**/dist/", "**/*_goplugin.ts", ".bin/"] },
  js.configs.recommended,
  typescript.configs.strictTypeChecked,
  typescript.configs.stylisticTypeChecked,
  {
    languageOptions: {
      globals: Object.fromEntries(globals.map((name) => [name, "readonly"])),
      parserOptions: { project: ["tsconfig.json", "tsconfig.users.json"], tsconfigRootDir: import.meta.dirname },
    },
    rules: {
      "@typescript-eslint/explicit-function-return-type": ["error", { allowExpressions: true }],
      "@typescript-eslint/restrict-template-expressions": ["error", { allowNumber: true }],
    },
  },
  // Tests need no annotations, and JavaScript has its types in comments.
  { files: [...tests, "**/eslint.config.js"], extends: [typescript.configs.disableTypeChecked] },
  // The scaffold's plugin imports code that exists only in a new project, where the compiler checks it.
  { files: ["**/*.ts.tmpl"], extends: [typescript.configs.disableTypeChecked] },
  { files: [...tests, "**/*.js"], rules: { "@typescript-eslint/explicit-function-return-type": "off" } },
);
