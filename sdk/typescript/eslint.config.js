// ESLint runs from the root of the repository, so that it also covers the examples and the benchmark.

import js from "@eslint/js";
import { defineConfig } from "eslint/config";
import typescript from "typescript-eslint";

export default defineConfig(
  { ignores: ["**/gen/", "**/dist/"] },
  js.configs.recommended,
  typescript.configs.strictTypeChecked,
  typescript.configs.stylisticTypeChecked,
  {
    languageOptions: {
      globals: Object.fromEntries(["AbortController", "Buffer", "DOMException", "URL", "console", "process"].map((name) => [name, "readonly"])),
      parserOptions: { project: ["tsconfig.json", "tsconfig.users.json"], tsconfigRootDir: import.meta.dirname },
    },
    rules: {
      "@typescript-eslint/explicit-function-return-type": ["error", { allowExpressions: true }],
      "@typescript-eslint/restrict-template-expressions": ["error", { allowNumber: true }],
    },
  },
  // Tests need no annotations, and JavaScript has its types in comments.
  { files: ["sdk/typescript/test/**", "**/eslint.config.js"], extends: [typescript.configs.disableTypeChecked] },
  { files: ["sdk/typescript/test/**", "**/*.js"], rules: { "@typescript-eslint/explicit-function-return-type": "off" } },
);
